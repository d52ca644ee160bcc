// Small kernels, each right when `bug` is 0 and wrong in one way for every other value.

__global__ void __launch_bounds__(64) reverse(View<const int32, 1> x, View<int32, 1> out, int32 bug) {
  __shared__ int32 tile[64];
  const int32 t = threadIdx.x, first = 64 * blockIdx.x;
  if (bug == 1 && t == 63) return;
  if (bug != 2 || t != 5) tile[t] = x(first + t + (bug == 3));
  if (bug == 4 && t >= 32) {
    __syncthreads();
  } else if (bug != 5) {
    __syncthreads();
  }
  const int32 value = tile[63 - t + (bug == 6)];
  if (bug == 7) tile[t] = 0;
  if (bug == 8) const_cast<int32&>(x(first + t)) = 0;
  if (bug == 9) out.data[out.shape[0] + t] = 0;
  out(bug == 10 ? t : first + t) = value;
}

__global__ void neighbours(View<const int32, 1> x, View<int32, 1> out, int32 bug) {
  extern __shared__ uint8 bytes[];
  const int32 t = threadIdx.x, i = 64 * blockIdx.x + t;
  bytes[t + (bug == 1 ? 64 : 0)] = x(i);
  if (bug == 2) shuffle(t, 0);
  if (bug != 2) warp_sync();
  out(i) = bytes[t ^ (bug == 3 ? 32 : 1)];
  if (bug == 4 && t % 2) shuffle_up(t, 1);
  if (bug == 5) __ballot_sync(0xffff, t);
}

__global__ void count(View<const int32, 1> x, View<int32, 1> out, int32 bug) {
  const int32 value = x(64 * blockIdx.x + threadIdx.x);
  if (bug == 1) {
    out(value % 4) += 1;
  } else {
    atomicAdd(&out(value % 4), 1);
  }
  __syncthreads();
  if (bug == 2 && threadIdx.x == 0) out(4 + blockIdx.x) = out(0);
}

__global__ void arithmetic(View<const int32, 1> x, View<int32, 1> out, int32 bug) {
  const int32 i = 64 * blockIdx.x + threadIdx.x, value = x(i);
  out(i) = bug == 1   ? value * 0x7ffffff
           : bug == 2 ? 1 << value
           : bug == 3 ? 1 / value
           : bug == 4 ? int32(value * 1e30f)
           : bug == 5 ? reinterpret_cast<const int4*>(&x(1))->x
                      : __popc(value) + __clz(value) + int32(sqrtf(float32(value)));
}

struct Affine {
  int64 scale, offset;
};

__global__ void warp_calls(View<const int32, 1> x, View<int32, 1> out, int32 which) {
  const int32 i = 64 * blockIdx.x + threadIdx.x, value = x(i);
  const Affine step = {value % 3 - 1 ? -1 : 1, value};
  const auto then = [](Affine a, Affine b) {
    return Affine{a.scale * b.scale, a.offset * b.scale + b.offset};
  };
  out(i) = which == 0   ? shuffle(value, 7)
           : which == 1 ? shuffle_up(value, 3)
           : which == 2 ? shuffle_down(value, 3)
           : which == 3 ? shuffle_xor(value, 5)
           : which == 4 ? __popc(warp_ballot(value % 3 == 0) & lanes_below())
           : which == 5 ? warp_scan(step, then).offset
                        : warp_reduce(step, then).offset;
}

__global__ void widen(View<const float16, 1> x, View<float32, 1> out) {
  const int32 i = blockDim.x * blockIdx.x + threadIdx.x;
  out(i) = float32(x(i));
}
