// Unit vectors, one for each warp. A zero vector stays zero, which puts it at 1 from everything.
#include "warp.cuh"

template <typename T>
__global__ void __launch_bounds__(THREADS) normalise(View<const T, 2> points, View<T, 2> units) {
  const int64 i = int64(blockIdx.x) * (THREADS / WARP) + warp_index();
  const int64 n_features = i < points.shape[0] ? points.shape[1] : 0;
  float64 size = 0, square = 0;
  for (int64 f = lane_index(); f < n_features; f += WARP) size += fabs(float64(points(i, f)));
  size = warp_sum(size);

  // Scaling first keeps the squares of any float64 in range.
  const float64 scale = size > 1e150 ? 0x1p-600 : size < 1e-150 ? 0x1p600 : 1;
  for (int64 f = lane_index(); f < n_features; f += WARP) {
    square += (points(i, f) * scale) * (points(i, f) * scale);
  }
  square = warp_sum(square);
  const float64 factor = size != 0 ? 1 / sqrt(square) : 0;
  for (int64 f = lane_index(); f < n_features; f += WARP) {
    units(i, f) = T(points(i, f) * scale * factor);
  }
}
