// The step to which the floats of one channel in one split are rounded.
//
// It is a power of two that puts the largest deviation between 2^29 and 2^30 steps. A sample is
// then off by at most 2^-30 of that peak, and a split of 4096 by at most 2^-24 of its norm. By
// Cauchy-Schwarz, a sum of products is off by little more than 2^-23, or 1.2e-7, of its scale.
#pragma once
#include "types.cuh"

constexpr int32 EXPONENT_BIAS = 1023;
constexpr int32 NOT_FINITE = 0x7ff;

__device__ inline int32 biased_exponent(float64 value) {
  return int32(__double_as_longlong(value) >> 52) & NOT_FINITE;
}

__device__ inline float64 power_of_two(int32 power) {
  return __longlong_as_double(int64(power + EXPONENT_BIAS) << 52);
}

// Only a split of zeros reaches the floor, which keeps the step and its inverse finite.
__device__ inline int32 quantum_power(int32 peak_exponent) {
  return max(peak_exponent - EXPONENT_BIAS - 29, -500);
}

// NaN if the split holds a NaN or an infinity, so that it spoils the channel's products.
__device__ inline float64 quantum(int32 peak_exponent) {
  if (peak_exponent == NOT_FINITE) return __longlong_as_double(0x7ff8LL << 48);
  return power_of_two(quantum_power(peak_exponent));
}
