// CUDA's mathematics, bit operations and vector types, from the host's C library and builtins.
// The approximate functions, such as __expf, are as accurate here as the exact ones.
#pragma once
#include "runtime.h"

extern "C" void* memcpy(void*, const void*, size_t) noexcept;
extern "C" void* memset(void*, int, size_t) noexcept;

#define SIMT_MATH(name, PARAMETERS, ...)                                              \
  extern "C" double name(PARAMETERS(double)) noexcept;                                \
  extern "C" float name##f(PARAMETERS(float)) noexcept;                               \
  inline float name(PARAMETERS(float)) { return name##f(__VA_ARGS__); }
#define SIMT_ONE(T) T a
#define SIMT_TWO(T) T a, T b
#define SIMT_THREE(T) T a, T b, T c
#define SIMT_SCALED(T) T a, int power
#define SIMT_SPLIT(T) T a, int* power
#define SIMT_UNARY(name) SIMT_MATH(name, SIMT_ONE, a)
#define SIMT_BINARY(name) SIMT_MATH(name, SIMT_TWO, a, b)

SIMT_UNARY(fabs) SIMT_UNARY(sqrt) SIMT_UNARY(cbrt) SIMT_UNARY(erf) SIMT_UNARY(erfc)
SIMT_UNARY(exp) SIMT_UNARY(exp2) SIMT_UNARY(exp10) SIMT_UNARY(expm1)
SIMT_UNARY(log) SIMT_UNARY(log2) SIMT_UNARY(log10) SIMT_UNARY(log1p)
SIMT_UNARY(sin) SIMT_UNARY(cos) SIMT_UNARY(tan) SIMT_UNARY(asin) SIMT_UNARY(acos) SIMT_UNARY(atan)
SIMT_UNARY(sinh) SIMT_UNARY(cosh) SIMT_UNARY(tanh)
SIMT_UNARY(floor) SIMT_UNARY(ceil) SIMT_UNARY(trunc) SIMT_UNARY(round) SIMT_UNARY(rint)
SIMT_UNARY(nearbyint)
SIMT_BINARY(pow) SIMT_BINARY(fmin) SIMT_BINARY(fmax) SIMT_BINARY(fmod) SIMT_BINARY(fdim)
SIMT_BINARY(hypot) SIMT_BINARY(atan2) SIMT_BINARY(copysign) SIMT_BINARY(nextafter)
SIMT_MATH(fma, SIMT_THREE, a, b, c)
SIMT_MATH(ldexp, SIMT_SCALED, a, power)
SIMT_MATH(scalbn, SIMT_SCALED, a, power)
SIMT_MATH(frexp, SIMT_SPLIT, a, power)

#define SIMT_FLOAT_FUNCTIONS(T, letter)                               \
  inline bool isnan(T a) { return __builtin_isnan(a); }               \
  inline bool isinf(T a) { return __builtin_isinf(a); }               \
  inline bool isfinite(T a) { return __builtin_isfinite(a); }         \
  inline bool signbit(T a) { return __builtin_signbit(a); }           \
  inline T abs(T a) { return fabs(a); }                               \
  inline T min(T a, T b) { return fmin(a, b); }                       \
  inline T max(T a, T b) { return fmax(a, b); }                       \
  inline T rsqrt(T a) { return 1 / sqrt(a); }                         \
  inline T __##letter##add_rn(T a, T b) { return a + b; }             \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }             \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }             \
  inline T __##letter##div_rn(T a, T b) { return a / b; }             \
  inline T __##letter##rcp_rn(T a) { return 1 / a; }                  \
  inline T __##letter##sqrt_rn(T a) { return sqrt(a); }
SIMT_FLOAT_FUNCTIONS(float, f)
SIMT_FLOAT_FUNCTIONS(double, d)

inline double min(float a, double b) { return fmin(double(a), b); }
inline double min(double a, float b) { return fmin(a, double(b)); }
inline double max(float a, double b) { return fmax(double(a), b); }
inline double max(double a, float b) { return fmax(a, double(b)); }
inline float rsqrtf(float a) { return rsqrt(a); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __expf(float a) { return expf(a); }
inline float __logf(float a) { return logf(a); }
inline float __log2f(float a) { return log2f(a); }
inline float __powf(float a, float b) { return exp2f(b * log2f(a)); }
inline float __double2float_rn(double a) { return float(a); }

#define SIMT_EXTREMES(Result, A, B)                                              \
  inline Result min(A a, B b) { return a < b ? a : b; }                          \
  inline Result max(A a, B b) { return a > b ? a : b; }
#define SIMT_INTEGER_FUNCTIONS(T)                       \
  inline T abs(T a) { return a < 0 ? -a : a; }          \
  SIMT_EXTREMES(T, T, T)                                \
  SIMT_EXTREMES(unsigned T, unsigned T, unsigned T)     \
  SIMT_EXTREMES(unsigned T, unsigned T, T)              \
  SIMT_EXTREMES(unsigned T, T, unsigned T)
SIMT_INTEGER_FUNCTIONS(int)
SIMT_INTEGER_FUNCTIONS(long)
SIMT_INTEGER_FUNCTIONS(long long)
inline long long llabs(long long a) { return abs(a); }

// These round to the nearest even value and saturate, where a cast would be undefined.
#define SIMT_ROUND(name, From, To, bits)                                    \
  inline To name(From a) {                                                  \
    const To largest = ~0ULL >> (65 - bits);                                \
    const double whole = rint(double(a)), limit = 0x1p##bits / 2;           \
    if (isnan(a)) return sizeof(From) + sizeof(To) == 8 ? 0 : -largest - 1; \
    return whole >= limit ? largest : whole < -limit ? -largest - 1 : (To)whole; \
  }
SIMT_ROUND(__float2int_rn, float, int, 32)
SIMT_ROUND(__double2int_rn, double, int, 32)
SIMT_ROUND(__float2ll_rn, float, long long, 64)
SIMT_ROUND(__double2ll_rn, double, long long, 64)

inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline unsigned __brev(unsigned a) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (a >> bit & 1) << (31 - bit);
  return reversed;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

#define SIMT_VECTORS(name, T)                                                       \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };     \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIMT_VECTORS(short, short)
SIMT_VECTORS(int, int)
SIMT_VECTORS(uint, unsigned)
SIMT_VECTORS(float, float)
SIMT_VECTORS(double, double)
