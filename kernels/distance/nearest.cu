// The nearest points, straight from each tile.
//
// blockIdx.x counts tiles of x, and blockIdx.y stripes of y. One thread keeps each query's heap for
// the stripe, with the worst point on top, and sorts it at the end.
#include "distance/tile.cuh"

template <typename T>
struct Neighbor {
  T distance;
  int64 index;

  __device__ bool is_worse_than(const Neighbor& other) const {
    if (distance < other.distance || distance > other.distance) return distance > other.distance;
    if (isnan(distance) != isnan(other.distance)) return isnan(distance);
    return index > other.index;
  }
};

template <typename T>
struct Heap {
  View<T, 3> distances;
  View<int64, 3> indices;
  int64 query;

  __device__ Neighbor<T> get(int64 at) const {
    return {distances(query, blockIdx.y, at), indices(query, blockIdx.y, at)};
  }

  __device__ void set(int64 at, Neighbor<T> value) const {
    distances(query, blockIdx.y, at) = value.distance;
    indices(query, blockIdx.y, at) = value.index;
  }

  __device__ void replace_top(int64 size, Neighbor<T> value) const {
    int64 at = 0;
    for (int64 child = 1; child < size; child = 2 * at + 1) {
      if (child + 1 < size && get(child + 1).is_worse_than(get(child))) ++child;
      if (!get(child).is_worse_than(value)) break;
      set(at, get(child));
      at = child;
    }
    set(at, value);
  }
};

// The results are (query, stripe, k). A stripe of fewer than k points is filled up with NaN.
template <typename Metric, typename T>
__global__ void __launch_bounds__(THREADS, (RESIDENT_BLOCKS<Metric, T>))
    find_nearest(View<const T, 2> x, View<const T, 2> y, float64 p, int64 stripe,
                 View<T, 3> distances, View<int64, 3> indices) {
  __shared__ Tile<T> tile;
  const int64 top = int64(blockIdx.x) * TILE, k = distances.shape[2];
  const Heap<T> heap = {distances, indices, top + threadIdx.x};
  const bool has_query = threadIdx.x < TILE && heap.query < x.shape[0];
  Neighbor<T> worst = {not_a_number<T>(), y.shape[0]};
  for (int64 at = 0; has_query && at < k; ++at) heap.set(at, worst);

  const int64 stop = min((blockIdx.y + 1) * stripe, y.shape[0]);
  for (int64 left = blockIdx.y * stripe; left < stop; left += TILE) {
    fill_tile<Metric>(x, top, y, left, p, tile);
    const int32 count = has_query ? int32(min(int64(TILE), stop - left)) : 0;
#pragma unroll 1
    for (int32 j = 0; j < count; ++j) {
      const Neighbor<T> offered = {tile[threadIdx.x][j], left + j};
      if (offered.distance >= worst.distance || !worst.is_worse_than(offered)) continue;
      heap.replace_top(k, offered);
      worst = heap.get(0);
    }
  }

  for (int64 last = k - 1; has_query && last > 0; --last) {
    const Neighbor<T> displaced = heap.get(last);
    heap.set(last, heap.get(0));
    heap.replace_top(last, displaced);
  }
}
