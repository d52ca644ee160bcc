// The operators of scans and reductions.
#pragma once
#include "types.cuh"

// In the order of BUILTINS in operators.py.
enum Code : int32 { SUM, PROD, MIN, MAX, AND, OR, XOR };

// One instantiation serves them all: the branch is uniform, and memory sets the pace.
struct Builtin {
  static constexpr bool COMMUTES = true;
  int32 code;

  template <typename A>
  __device__ __forceinline__ A operator()(A a, A b) const {
    if (code == MIN) return b < a || b != b ? b : a;
    if (code == MAX) return b > a || b != b ? b : a;
    if constexpr (A(0.5) != A(0)) {
      return code == SUM ? a + b : a * b;
    } else {
      const uint64 x = uint64(a), y = uint64(b);  // Only unsigned integers may wrap.
      if (code == SUM) return A(x + y);
      if (code == PROD) return A(x * y);
      return A(code == AND ? x & y : code == OR ? x | y : x ^ y);
    }
  }
};

// The expression sees `a` and `b` in the caller's type T, which may be narrower than the kernel's.
#define CUSTOM_OPERATOR(T, ...)                                           \
  struct Custom {                                                         \
    static constexpr bool COMMUTES = false;                               \
    int32 unused;                                                         \
    template <typename A>                                                 \
    __device__ __forceinline__ A operator()(A earlier, A later) const {   \
      const T a = T(earlier), b = T(later);                               \
      return A(T(__VA_ARGS__));                                           \
    }                                                                     \
  };
