// A sample minus its channel's shift, in float64.
#pragma once
#include "types.cuh"

template <typename T>
__device__ __forceinline__ float64 deviation(T sample, float64 shift) {
  return float64(sample) - shift;
}

// A 64-bit integer does not fit a float64, but each half does, and the shift cancels the high one.
__device__ __forceinline__ float64 deviation(int64 sample, float64 shift) {
  return (float64(sample & ~0xffffffffLL) - shift) + float64(sample & 0xffffffffLL);
}

__device__ __forceinline__ float64 deviation(uint64 sample, float64 shift) {
  return (float64(sample & ~0xffffffffULL) - shift) + float64(sample & 0xffffffffULL);
}
