// For kernels that are launched with `thread_per_item`.
#pragma once
#include "types.cuh"

__device__ inline int64 thread_entry() { return int64(blockIdx.x) * THREADS + threadIdx.x; }
