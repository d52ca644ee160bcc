// One k-means step: each tile of points is labelled and then summed, while it is in cache.
//
// Each thread block has sums of its own, and each entry of those belongs to one thread, which adds
// its points in order. So no atomics are needed, and the bits repeat.
#include "distance/tile.cuh"

// `sums` is (block, centre, column), and starts at zero. Its columns are the weighted features,
// then the weight, then the weighted squared distance. Empty `weights` are all 1.
template <typename T>
__global__ void __launch_bounds__(THREADS, (RESIDENT_BLOCKS<Sqeuclidean, T>))
    assign(View<const T, 2> x, View<const T, 2> centres, View<const float64, 1> weights,
           View<int32, 1> labels, View<T, 1> squared, View<float64, 3> sums) {
  __shared__ Tile<T> tile;
  __shared__ int32 tile_labels[TILE];
  __shared__ T tile_squared[TILE];
  const int64 n_features = x.shape[1], n_columns = n_features + 2;
  // With few columns, teams of threads share out the centres.
  const int32 team_size = int32(min(n_columns, int64(THREADS))), n_teams = THREADS / team_size;
  const int32 team = threadIdx.x / team_size;

  for (int64 top = int64(blockIdx.x) * TILE; top < x.shape[0]; top += int64(gridDim.x) * TILE) {
    const int32 count = int32(min(int64(TILE), x.shape[0] - top));
    const bool has_point = int32(threadIdx.x) < count;
    T least = infinity<T>();
    int32 label = 0;
    for (int64 left = 0; left < centres.shape[0]; left += TILE) {
      fill_tile<Sqeuclidean>(x, top, centres, left, 2, tile);
      const int32 candidates = has_point ? int32(min(int64(TILE), centres.shape[0] - left)) : 0;
      for (int32 j = 0; j < candidates; ++j) {
        if (tile[threadIdx.x][j] < least) {
          least = tile[threadIdx.x][j];
          label = int32(left) + j;
        }
      }
    }
    if (has_point) {
      labels(top + threadIdx.x) = tile_labels[threadIdx.x] = label;
      squared(top + threadIdx.x) = tile_squared[threadIdx.x] = least;
    }
    __syncthreads();

    for (int32 i = 0; i < count; ++i) {
      if (tile_labels[i] % n_teams != team) continue;
      const float64 weight = weights.shape[0] ? weights(top + i) : 1;
      for (int64 column = threadIdx.x % team_size; column < n_columns; column += team_size) {
        const T value = column < n_features ? x(top + i, column)
                        : column == n_features ? T(1) : tile_squared[i];
        sums(blockIdx.x, tile_labels[i], column) += weight * value;
      }
    }
  }
}
