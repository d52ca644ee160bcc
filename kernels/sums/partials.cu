// Sums the splits' digit products in a wider type. One thread owns one entry of the total.
//
// A strip(split, i, above, j) holds the products of one digit of channel i with the digit that is
// `above` places higher in channel j. The products with lower digits are the transposes of these,
// so each pair of unequal digits counts twice, and the true total is (total + total^T) / 2.
#include "entries.cuh"
#include "sums/quantum.cuh"

// One split's share of entry (i, j), in units of the lower digit's weight squared.
__device__ __forceinline__ int64 weigh_digits(const View<const int32, 4>& strip, int64 split,
                                              int64 i, int64 j) {
  int64 higher = 0;
  for (int64 above = strip.shape[2] - 1; above > 0; --above) {
    higher = 256 * (higher + strip(split, i, above, j));
  }
  return strip(split, i, 0, j) + 2 * higher;
}

__global__ void __launch_bounds__(THREADS)
    add_integer_strip(View<const int32, 4> strip, int32 digit, View<int64, 2> total) {
  const int64 i = thread_entry() / total.shape[1], j = thread_entry() % total.shape[1];
  if (i >= total.shape[0]) return;
  int64 sum = 0;
  for (int64 split = 0; split < strip.shape[0]; ++split) sum += weigh_digits(strip, split, i, j);
  total(i, j) += sum * (1LL << 16 * digit);
}

__global__ void __launch_bounds__(THREADS)
    add_float_strip(View<const int32, 4> strip, int32 digit, View<const int32, 2> peaks,
                    View<float64, 2> total) {
  const int64 i = thread_entry() / total.shape[1], j = thread_entry() % total.shape[1];
  if (i >= total.shape[0]) return;
  float64 sum = 0;
  for (int64 split = 0; split < strip.shape[0]; ++split) {
    const float64 unit = quantum(peaks(split, i)) * quantum(peaks(split, j));
    sum += float64(weigh_digits(strip, split, i, j)) * unit;
  }
  total(i, j) += sum * power_of_two(16 * digit);
}

// Turns the total for `x - centre` into the symmetric sum of products of `x` itself.
__global__ void __launch_bounds__(THREADS)
    undo_centring(View<const int64, 2> total, View<const int64, 1> sums, int64 count, int64 centre,
                  View<int64, 2> products) {
  const int64 i = thread_entry() / total.shape[1], j = thread_entry() % total.shape[1];
  if (i >= total.shape[0]) return;
  // Each step is itself a sum of products of samples, centred or not, so none overflows.
  const int64 both_centred = (total(i, j) + total(j, i)) / 2;
  const int64 one_centred = both_centred + centre * (sums(i) - count * centre);
  products(i, j) = one_centred + centre * sums(j);
}
