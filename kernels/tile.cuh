// How a thread block reads a (channel, time) signal, whichever axis is contiguous.
//
// A block of (rows, lanes) threads takes a tile of `rows` channels by `lanes * SAMPLES_PER_THREAD`
// samples. Each thread stays on one channel, which it shares with the other lanes of its row.
// blockIdx.x counts tiles along time, blockIdx.y along channels, and blockIdx.z counts splits.
#pragma once
#include "types.cuh"

__device__ inline int32 tile_rows() { return blockDim.x; }
__device__ inline int32 tile_lanes() { return blockDim.y; }
__device__ inline int32 tile_samples() { return tile_lanes() * SAMPLES_PER_THREAD; }
__device__ inline int32 thread_rank() { return threadIdx.y * blockDim.x + threadIdx.x; }

struct Seat {
  int32 row;
  int32 lane;
  int32 channel;
  bool has_channel;  // false in the rows that overhang the last channel
};

// Seats neighbouring threads at neighbouring addresses, so that their loads coalesce.
template <typename T>
__device__ __forceinline__ Seat take_seat(const View<T, 2>& x) {
  const bool interleaved = llabs(x.stride[0]) < llabs(x.stride[1]);
  const int32 row = interleaved ? threadIdx.x : thread_rank() / tile_lanes();
  const int32 lane = interleaved ? threadIdx.y : thread_rank() % tile_lanes();
  const int32 channel = blockIdx.y * tile_rows() + row;
  return {row, lane, channel, channel < x.shape[0]};
}

// Combines one value from each lane of a row, in a fixed order. Lane 0 gets the result.
// Every thread of the block must call it.
template <typename T, typename Combine>
__device__ __forceinline__ T combine_lanes(const Seat& seat, T value, Combine combine) {
  __shared__ T values[THREADS];
  const int32 mine = seat.row * tile_lanes() + seat.lane;
  for (int32 half = tile_lanes() / 2; half > 0; half /= 2) {
    if (seat.lane >= half && seat.lane < 2 * half) values[mine] = value;
    __syncthreads();
    if (seat.lane < half) value = combine(value, values[mine + half]);
  }
  return value;
}

template <typename T>
__device__ __forceinline__ T sum_lanes(const Seat& seat, T value) {
  return combine_lanes(seat, value, [](T a, T b) { return a + b; });
}
