// Deviations from each channel's shift, in float64.
#include "sums/deviation.cuh"
#include "tile.cuh"

// partial(p, channel) is the sum over tiles p, p + gridDim.x, p + 2 gridDim.x and so on.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    sum_deviations(View<const T, 2> x, View<const float64, 1> shifts, View<float64, 2> partial) {
  const Seat seat = take_seat(x);
  float64 sum = 0;
  if (seat.has_channel) {
    const float64 shift = shifts(seat.channel);
    const int64 step = int64(gridDim.x) * tile_samples();
    for (int64 start = int64(blockIdx.x) * tile_samples(); start < x.shape[1]; start += step) {
#pragma unroll
      for (int32 turn = 0; turn < SAMPLES_PER_THREAD; ++turn) {
        const int64 time = start + turn * tile_lanes() + seat.lane;
        if (time < x.shape[1]) sum += deviation(x(seat.channel, time), shift);
      }
    }
  }
  sum = sum_lanes(seat, sum);
  if (seat.has_channel && seat.lane == 0) partial(blockIdx.x, seat.channel) = sum;
}

// Fills centred(split, channel, sample), with zeros after the end of the signal.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    centre_splits(View<const T, 2> x, View<const float64, 1> shifts, View<float64, 3> centred) {
  const Seat seat = take_seat(x);
  if (!seat.has_channel) return;
  const float64 shift = shifts(seat.channel);
  const int64 split_samples = centred.shape[2];
#pragma unroll 4
  for (int32 turn = 0; turn < SAMPLES_PER_THREAD; ++turn) {
    const int32 sample = blockIdx.x * tile_samples() + turn * tile_lanes() + seat.lane;
    const int64 time = blockIdx.z * split_samples + sample;
    if (sample < split_samples) {
      centred(blockIdx.z, seat.channel, sample) =
          time < x.shape[1] ? deviation(x(seat.channel, time), shift) : 0.0;
    }
  }
}
