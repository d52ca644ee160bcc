// One thread for each channel and run of samples. Neighbouring threads take neighbouring channels,
// so that they read and write an interleaved block in whole cache lines.
#pragma once
#include "types.cuh"

struct Run {
  int64 channel;
  int64 index;
  int64 start;
  int64 stop;  // not after `start` in the threads beyond the end
};

__device__ __forceinline__ Run take_run(int64 n_channels, int64 n_samples, int64 length) {
  const int64 thread = int64(blockIdx.x) * THREADS + threadIdx.x;
  const int64 index = thread / n_channels;
  const int64 start = index * length;
  return {thread % n_channels, index, start, min(start + length, n_samples)};
}
