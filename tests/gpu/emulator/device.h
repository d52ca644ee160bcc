// CUDA's keywords, barriers, warp calls and atomics, for g++. It precedes each kernel file.
#pragma once
#include "intrinsics.h"
#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __shared__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __syncthreads() simt::barrier(__COUNTER__)

#define CHECK_INDEX(index, length) \
  if ((unsigned long long)(index) >= (unsigned long long)(length)) simt::fail_index(index, length)

#define SIMT_UNCHECKED __attribute__((no_sanitize("thread", "undefined"), noinline))

// Each thread sees constants, although the scheduler changes them between threads.
extern const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = simt::LANES;

inline void __threadfence_block() {}
inline void __syncwarp(unsigned mask = ~0u) { simt::exchange(simt::WarpCall::sync, mask, 0); }

inline SIMT_UNCHECKED unsigned __ballot_sync(unsigned mask, int vote) {
  const unsigned long long* votes = simt::exchange(simt::WarpCall::ballot, mask, vote != 0);
  unsigned bits = 0;
  for (int lane = 0; lane < simt::LANES; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// `source` is the lane to read, given the caller's `lane` and the `first` lane of its group.
#define SIMT_SHUFFLE(name, call, source)                                      \
  template <typename T>                                                       \
  SIMT_UNCHECKED T name(unsigned mask, T value, int step, int width = 32) {   \
    static_assert(sizeof(T) <= 8, "a shuffle moves a scalar");                \
    unsigned long long bits = 0;                                              \
    memcpy(&bits, &value, sizeof(T));                                         \
    const auto* values = simt::exchange(simt::WarpCall::call, mask, bits);    \
    const int lane = simt::lane(), first = lane & -width;                     \
    memcpy(&value, &values[source], sizeof(T));                               \
    return value;                                                             \
  }
SIMT_SHUFFLE(__shfl_sync, shuffle, first + (step & (width - 1)))
SIMT_SHUFFLE(__shfl_up_sync, shuffle_up, lane - (step & 31) < first ? lane : lane - (step & 31))
SIMT_SHUFFLE(__shfl_down_sync, shuffle_down,
             lane + (step & 31) >= first + width ? lane : lane + (step & 31))
SIMT_SHUFFLE(__shfl_xor_sync, shuffle_xor,
             (lane ^ (step & 31)) >= first + width ? lane : lane ^ (step & 31))

// Only the integer overloads that CUDA has. Float atomics are left out: their sums do not repeat.
#define SIMT_ATOMIC(T, name, result, ...)                                      \
  inline SIMT_UNCHECKED T name(T* address, ##__VA_ARGS__, T value) {           \
    simt::touch(address, sizeof(T), simt::Access::atomic, __builtin_return_address(0)); \
    const T old = *address;                                                    \
    *address = result;                                                         \
    return old;                                                                \
  }
#define SIMT_ORDER_ATOMICS(T)                              \
  SIMT_ATOMIC(T, atomicMin, value < old ? value : old)     \
  SIMT_ATOMIC(T, atomicMax, value > old ? value : old)     \
  SIMT_ATOMIC(T, atomicAnd, old & value)                   \
  SIMT_ATOMIC(T, atomicOr, old | value)                    \
  SIMT_ATOMIC(T, atomicXor, old ^ value)
#define SIMT_ALL_ATOMICS(T)                                          \
  SIMT_ORDER_ATOMICS(T)                                              \
  SIMT_ATOMIC(T, atomicAdd, (unsigned long long)old + value)         \
  SIMT_ATOMIC(T, atomicExch, value)                                  \
  SIMT_ATOMIC(T, atomicCAS, old == expected ? value : old, T expected)
SIMT_ALL_ATOMICS(int)
SIMT_ALL_ATOMICS(unsigned)
SIMT_ALL_ATOMICS(unsigned long long)
SIMT_ORDER_ATOMICS(long long)
SIMT_ATOMIC(int, atomicSub, int(unsigned(old) - value))
SIMT_ATOMIC(unsigned, atomicSub, old - value)
