// The one tile loop: a thread block finds the distances between TILE points of x and TILE of y.
//
// Features pass through shared memory a slab at a time, so there may be any number of them. Each
// thread keeps PATCH x PATCH totals in registers.
#pragma once
#include "distance/metrics.cuh"

constexpr int32 PATCHES = TILE / PATCH;
static_assert(PATCHES * PATCHES == THREADS, "one thread for each patch");

// Without this bound the compiler spills registers to fit one more block on a multiprocessor.
template <typename Metric, typename T>
constexpr int32 RESIDENT_BLOCKS = sizeof(T) == 4 && !Metric::NEEDS_MANY_REGISTERS ? 2 : 1;

// The extra column lets a warp read down a column without bank conflicts.
template <typename T>
using Tile = T[TILE][TILE + 1];

template <typename T>
constexpr int32 SLAB = SLAB_BYTES / sizeof(T);

template <typename T>
struct alignas(16) Slab {
  T values[SLAB<T>][TILE + PATCH];

  __device__ __forceinline__ void load(const View<const T, 2>& points, int64 first, int64 start) {
#pragma unroll
    for (int32 turn = 0; turn < SLAB<T> * TILE / THREADS; ++turn) {
      const int32 item = turn * THREADS + threadIdx.x;
      const int32 point = item / SLAB<T>, feature = item % SLAB<T>;
      const bool exists = first + point < points.shape[0] && start + feature < points.shape[1];
      values[feature][point] = exists ? points(first + point, start + feature) : T(0);
    }
  }
};

// An UNSURE distance again, in float64 and relative to the largest difference.
template <typename T>
__device__ __forceinline__ T settled(const View<const T, 2>& x, int64 i, const View<const T, 2>& y,
                                     int64 j, float64 p) {
  float64 largest = 0, total = 0;
#pragma unroll 1
  for (int64 f = 0; f < x.shape[1]; ++f) {
    largest = Chebyshev::step<float64>(largest, x(i, f), y(j, f), p);
  }
  if (largest == 0 || !isfinite(largest)) return T(largest);
#pragma unroll 1
  for (int64 f = 0; f < x.shape[1]; ++f) {
    total += power(fabs(float64(x(i, f)) - y(j, f)) / largest, p);
  }
  return T(largest * power(total, 1 / p));
}

// Fills `tile` for the points from `top` of x and `left` of y. Entries past the ends are junk.
// Every thread must call it. It has a barrier before its first write and after its last.
template <typename Metric, typename T>
__device__ __forceinline__ void fill_tile(const View<const T, 2>& x, int64 top,
                                          const View<const T, 2>& y, int64 left, float64 p,
                                          Tile<T>& tile) {
  __shared__ Slab<T> of_x, of_y;
  const int32 row = threadIdx.x / PATCHES * PATCH, column = threadIdx.x % PATCHES * PATCH;
  const int64 n_features = x.shape[1];
  T high[PATCH][PATCH] = {}, low[PATCH][PATCH] = {};

  for (int64 start = 0; start < n_features; start += SLAB<T>) {
    of_x.load(x, top, start);
    of_y.load(y, left, start);
    __syncthreads();
    const int32 count = int32(min(int64(SLAB<T>), n_features - start));
#pragma unroll 2
    for (int32 f = 0; f < count; ++f) {
      T a[PATCH], b[PATCH];
#pragma unroll
      for (int32 i = 0; i < PATCH; ++i) {
        a[i] = of_x.values[f][row + i];
        b[i] = of_y.values[f][column + i];
      }
#pragma unroll
      for (int32 n = 0; n < PATCH * PATCH; ++n) {
        T& total = low[n / PATCH][n % PATCH];
        total = Metric::step(total, a[n / PATCH], b[n % PATCH], T(p));
      }
    }
    if (start % SPAN == SPAN - SLAB<T>) {
#pragma unroll
      for (int32 n = 0; n < PATCH * PATCH; ++n) {
        Metric::carry(high[n / PATCH][n % PATCH], low[n / PATCH][n % PATCH]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int32 n = 0; n < PATCH * PATCH; ++n) {
    const int32 i = n / PATCH, j = n % PATCH;
    tile[row + i][column + j] = high[i][j] + low[i][j];
  }
  __syncthreads();
#pragma unroll 1
  for (int32 item = threadIdx.x; item < TILE * TILE; item += THREADS) {
    const int32 i = item / TILE, j = item % TILE;
    if (top + i >= x.shape[0] || left + j >= y.shape[0]) continue;
    const T distance = Metric::finish(tile[i][j], T(p), n_features);
    tile[i][j] = distance == UNSURE ? settled(x, top + i, y, left + j, p) : distance;
  }
  __syncthreads();
}
