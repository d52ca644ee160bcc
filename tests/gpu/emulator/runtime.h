// What an emulated kernel and the runtime know of each other.
// No system header is included, because every kernel would pay for parsing it.
#pragma once

using size_t = decltype(sizeof 0);

struct dim3 {
  unsigned x, y, z;
};

namespace simt {

constexpr int LANES = 32;

enum class Access { read, write, atomic };
enum class WarpCall { sync, ballot, shuffle, shuffle_up, shuffle_down, shuffle_xor };

// Stops the launch. `caller` is an address in the kernel, from which its source line is found.
[[noreturn]] void fail(const void* caller, const char* format, ...);
[[noreturn]] void fail_index(long long index, long long length);

void barrier(int site);

// Waits for the whole warp, and returns the value that each lane gave.
const unsigned long long* exchange(WarpCall call, unsigned mask, unsigned long long value);
int lane();

void* dynamic_shared();
void limit_threads(int most, int blocks_per_multiprocessor = 0);

void touch(const void* address, size_t bytes, Access access, const void* caller);

// Declares an array argument. Strides count elements.
void add_array(const void* data, const long long* shape, const long long* stride, int axes,
               size_t item_bytes, bool writable);

// One instantiation, which is all that its library holds.
struct Kernel {
  void (*run_thread)(void* const* arguments);
  void (*declare)(void* const* arguments, const size_t* sizes, size_t count);
  char* image;         // code and constants, which end where the shared memory starts
  char* shared_start;  // the library's zero-initialised statics are the block's shared memory
  char* shared_end;
};

}  // namespace simt
