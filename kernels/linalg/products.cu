// Matrix products that cuBLAS does badly or not at all. One thread owns one entry of the result.
#include "entries.cuh"

// out = a @ b for stacks of small matrices with any strides. Neighbouring threads take neighbouring
// columns, and a block spans several matrices if they are tiny, so no thread idles.
template <typename T, typename Sum>
__global__ void __launch_bounds__(THREADS)
    direct_product(View<const T, 3> a, View<const T, 3> b, View<Sum, 3> out) {
  const int64 line = thread_entry() / out.shape[2], j = thread_entry() % out.shape[2];
  const int64 item = line / out.shape[1], i = line % out.shape[1];
  if (item >= out.shape[0]) return;
  Sum sum = 0;
#pragma unroll 4
  for (int64 k = 0; k < a.shape[2]; ++k) sum += Sum(a(item, i, k)) * Sum(b(item, k, j));
  out(item, i, j) = sum;
}

// Adds products(split, place of a, i, place of b, j), each times the weights of its two digits.
__global__ void __launch_bounds__(THREADS)
    add_digit_products(View<const int32, 5> products, View<int64, 2> total) {
  const int64 i = thread_entry() / total.shape[1], j = thread_entry() % total.shape[1];
  if (i >= total.shape[0]) return;
  int64 sum = 0;
  for (int64 split = 0; split < products.shape[0]; ++split) {
    for (int32 p = 0; p < products.shape[1]; ++p) {
      for (int32 q = 0; q < products.shape[3]; ++q) {
        sum += products(split, p, i, q, j) * (1LL << 8 * (p + q));
      }
    }
  }
  total(i, j) += sum;
}
