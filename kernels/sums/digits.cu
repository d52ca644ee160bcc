// Cuts samples into signed base-256 digits, whose products integer tensor cores sum exactly.
//
// The output is digits(split, digit, channel, quad), least significant digit first. A quad is a
// word of four consecutive samples. Samples after the end of the signal are zero.
#include "sums/deviation.cuh"
#include "sums/quantum.cuh"
#include "tile.cuh"

constexpr int32 QUADS_PER_THREAD = SAMPLES_PER_THREAD / 4;

// The bytes of the result, read as int8, are the digits of `value`.
template <int DIGITS>
__device__ __forceinline__ uint32 signed_digits(int32 value) {
  constexpr uint32 carries = 0x00808080u >> 8 * (4 - DIGITS);
  return (uint32(value) + carries) ^ carries;
}

// Writes this block's tile of `to_integer(sample)`. It passes through shared memory, so that the
// stores run along time even when the loads run along channels.
template <int DIGITS, typename T, typename ToInteger>
__device__ __forceinline__ void write_digits(const View<const T, 2>& x, const Seat& seat,
                                             const View<uint32, 4>& digits, ToInteger to_integer) {
  __shared__ uint32 tile[DIGITS][THREADS * QUADS_PER_THREAD + MAX_TILE_ROWS];
  const int32 row_quads = tile_lanes() * QUADS_PER_THREAD;
  const int32 pitch = row_quads + 1;  // odd, which spreads a column over all banks
  const int32 first_quad = blockIdx.x * row_quads;
  const int64 split_quads = digits.shape[3];

#pragma unroll
  for (int32 turn = 0; turn < QUADS_PER_THREAD; ++turn) {
    const int32 quad = turn * tile_lanes() + seat.lane;
    if (!seat.has_channel || first_quad + quad >= split_quads) continue;
    const int64 start = 4 * (blockIdx.z * split_quads + first_quad + quad);
    uint32 words[DIGITS] = {};
#pragma unroll
    for (int32 place = 0; place < 4; ++place) {
      if (start + place >= x.shape[1]) continue;
      const uint32 bytes = signed_digits<DIGITS>(to_integer(x(seat.channel, start + place)));
#pragma unroll
      for (int32 digit = 0; digit < DIGITS; ++digit) {
        words[digit] |= (bytes >> 8 * digit & 0xff) << 8 * place;
      }
    }
#pragma unroll
    for (int32 digit = 0; digit < DIGITS; ++digit) {
      tile[digit][seat.row * pitch + quad] = words[digit];
    }
  }
  __syncthreads();

#pragma unroll
  for (int32 turn = 0; turn < QUADS_PER_THREAD; ++turn) {
    const int32 item = turn * THREADS + thread_rank();
    const int32 row = item / row_quads, quad = item % row_quads;
    const int32 channel = blockIdx.y * tile_rows() + row;
    if (channel >= x.shape[0] || first_quad + quad >= split_quads) continue;
#pragma unroll
    for (int32 digit = 0; digit < DIGITS; ++digit) {
      digits(blockIdx.z, digit, channel, first_quad + quad) = tile[digit][row * pitch + quad];
    }
  }
}

// Writes the digits of `x - centre`, and adds the samples themselves to `sums`.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    split_integers(View<const T, 2> x, int32 centre, View<uint32, 4> digits, View<int64, 1> sums) {
  const Seat seat = take_seat(x);
  int32 sum = 0;
  write_digits<sizeof(T)>(x, seat, digits, [&](int32 sample) {
    sum += sample;
    return sample - centre;
  });
  const int64 row_sum = sum_lanes(seat, int64(sum));
  if (seat.has_channel && seat.lane == 0) {
    atomicAdd(reinterpret_cast<uint64*>(&sums(seat.channel)), uint64(row_sum));
  }
}

// Raises peaks(split, channel) to the largest biased exponent among the deviations.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    find_peaks(View<const T, 2> x, View<const float64, 1> shifts, int64 split_samples,
               View<int32, 2> peaks) {
  const Seat seat = take_seat(x);
  int32 peak = 0;
  if (seat.has_channel) {
    const float64 shift = shifts(seat.channel);
#pragma unroll
    for (int32 turn = 0; turn < SAMPLES_PER_THREAD; ++turn) {
      const int32 sample = blockIdx.x * tile_samples() + turn * tile_lanes() + seat.lane;
      const int64 time = blockIdx.z * split_samples + sample;
      if (sample < split_samples && time < x.shape[1]) {
        peak = max(peak, biased_exponent(deviation(x(seat.channel, time), shift)));
      }
    }
  }
  peak = combine_lanes(seat, peak, [](int32 a, int32 b) { return max(a, b); });
  if (seat.has_channel && seat.lane == 0) atomicMax(&peaks(blockIdx.z, seat.channel), peak);
}

// Writes four digits of each deviation, counted in its split's quanta.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    split_floats(View<const T, 2> x, View<const float64, 1> shifts, View<const int32, 2> peaks,
                 View<uint32, 4> digits) {
  const Seat seat = take_seat(x);
  const float64 shift = seat.has_channel ? shifts(seat.channel) : 0.0;
  const int32 peak = seat.has_channel ? peaks(blockIdx.z, seat.channel) : 0;
  const float64 per_quantum = power_of_two(-quantum_power(peak));
  write_digits<4>(x, seat, digits, [&](T sample) {
    return peak == NOT_FINITE ? 0 : __double2int_rn(deviation(sample, shift) * per_quantum);
  });
}
