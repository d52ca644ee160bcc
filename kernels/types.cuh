// NumPy's names for the scalar types, and the strided view in which kernels receive arrays.
// The launcher reads these names in a kernel's declaration, so parameters must use them.
#pragma once

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// For storage only: NVRTC has no half-precision type without the toolkit's headers.
struct float16 {
  uint16 bits;

  template <typename T>
  __device__ explicit operator T() const {
    const int32 exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    const int32 widened = (exponent == 0x1f ? 0xff : exponent + 112) << 23 | fraction << 13;
    const float32 size = exponent == 0 ? float32(fraction) * 0x1p-24f : __int_as_float(widened);
    return T(bits & 0x8000 ? -size : size);
  }
};

template <typename T>
__device__ __forceinline__ T infinity() {
  return T(__int_as_float(0x7f800000));
}

template <typename T>
__device__ __forceinline__ T not_a_number() {
  return T(__int_as_float(0x7fc00000));
}

// The emulator defines this to check every index against its own axis.
#ifndef CHECK_INDEX
#define CHECK_INDEX(index, length)
#endif

template <typename T, int AXES>
struct View {
  T* data;
  int64 shape[AXES];
  int64 stride[AXES];  // in elements, and of either sign

  template <typename... Index>
  __device__ __forceinline__ T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == AXES, "give one index for each axis");
    return data[offset<0>(index...)];
  }

 private:
  template <int AXIS, typename... Rest>
  __device__ __forceinline__ int64 offset(int64 index, Rest... rest) const {
    CHECK_INDEX(index, shape[AXIS]);
    if constexpr (AXIS + 1 == AXES) {
      return index * stride[AXIS];
    } else {
      return index * stride[AXIS] + offset<AXIS + 1>(rest...);
    }
  }
};
