// A matrix times a block. A thread block takes one panel of 16 outputs over THREADS samples, and
// reads only the inputs that the panel uses. Each thread sums 4 outputs × 4 samples.
#include "signal/affine.cuh"

constexpr int32 PANEL = 16;
constexpr int32 SIDE = 4;
constexpr int32 TIME_LANES = THREADS / SIDE;

template <typename In, typename Out>
__global__ void __launch_bounds__(THREADS)
    mix(View<const In, 2> x, View<const float64, 2> affine, View<const int32, 1> starts,
        View<const int32, 1> columns, View<const Out, 2> weights, View<Out, 2> out) {
  __shared__ Out inputs[THREADS][PANEL + 1];  // The spare column spreads the banks.
  __shared__ Out factors[PANEL][PANEL];
  const int32 thread = threadIdx.x, row_lane = thread % SIDE, time_lane = thread / SIDE;
  const int64 start = int64(blockIdx.x) * THREADS;
  const int32 n_samples = min(x.shape[1] - start, int64(THREADS));
  const int32 last = starts(blockIdx.y + 1);
  Out sums[SIDE][SIDE] = {};

  for (int32 first = starts(blockIdx.y); first < last; first += PANEL) {
    const int32 n_columns = min(last - first, PANEL), column = thread % PANEL;
    __syncthreads();
    if (column < n_columns) {
      const int32 channel = columns(first + column);
      for (int32 t = thread / PANEL; t < THREADS; t += THREADS / PANEL) {
        inputs[t][column] = t < n_samples ? rescaled<Out>(x(channel, start + t), affine, channel) : 0;
      }
    }
    for (int32 k = thread / PANEL; k < n_columns; k += THREADS / PANEL) {
      factors[k][column] = weights(first + k, column);
    }
    __syncthreads();
    for (int32 k = 0; k < n_columns; ++k) {
      Out values[SIDE];
#pragma unroll
      for (int32 t = 0; t < SIDE; ++t) values[t] = inputs[t * TIME_LANES + time_lane][k];
#pragma unroll
      for (int32 r = 0; r < SIDE; ++r) {
        const Out factor = factors[k][r * SIDE + row_lane];
#pragma unroll
        for (int32 t = 0; t < SIDE; ++t) {
          if (factor != 0) sums[r][t] += factor * values[t];  // 0 × NaN must not spread.
        }
      }
    }
  }
#pragma unroll
  for (int32 t = 0; t < SIDE; ++t) {
#pragma unroll
    for (int32 r = 0; r < SIDE; ++r) {
      const int64 row = int64(blockIdx.y) * PANEL + r * SIDE + row_lane;
      const int32 time = t * TIME_LANES + time_lane;
      if (row < out.shape[0] && time < n_samples) out(row, start + time) = sums[r][t];
    }
  }
}
