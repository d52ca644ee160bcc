// Runs a launch: one block at a time, and one fiber for each of its threads.
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <initializer_list>

#include "fiber.h"
#include "memory.h"

#define CALLER __builtin_return_address(0)

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

struct Report {
  size_t code_offset;  // 0 if the fault has no place in the kernel
  char text[512];
};

namespace {

constexpr int MOST_THREADS = 1024;
constexpr size_t MOST_SHARED_BYTES = 48 * 1024;
// Not a power of two, or the tops of all stacks would share a few cache sets.
constexpr size_t STACK_BYTES = 128 * 1024 + 320;

enum class State { running, at_barrier, at_warp_call, finished };

struct Thread {
  Fiber fiber;
  dim3 index;
  State state;
  int site;  // which barrier or warp call it waits at
  const void* caller;
  unsigned long long offered;
};

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
alignas(64) char dynamic_bytes[MOST_SHARED_BYTES];
Thread threads[MOST_THREADS];
unsigned long long exchanged[MOST_THREADS];
Fiber scheduler;
Memory memory;
jmp_buf abandon;

const Kernel* kernel;
void* const* arguments;
Report* report;
int thread_count, running = -1;
// Alternate launches run in opposite orders, so a result that depends on the order differs.
bool backwards;

size_t in_order(size_t step, size_t count) { return backwards ? count - 1 - step : step; }

void wait(State state, int site, const void* caller) {
  Thread& thread = threads[running];
  thread.state = state;
  thread.site = site;
  thread.caller = caller;
  thread.fiber.switch_to(scheduler);
}

void run_thread() {
  kernel->run_thread(arguments);
  wait(State::finished, 0, nullptr);
}

// Whether the threads all wait in this state at one site. If only some do, that is a fault.
bool all_wait(Thread* group, int count, State state, const char* fault) {
  const Thread* waiting = group;
  while (waiting < group + count && waiting->state != state) ++waiting;
  if (waiting == group + count) return false;
  for (const Thread* thread = group; thread < group + count; ++thread) {
    if (thread->state != state || thread->site != waiting->site) {
      threadIdx = thread->index;
      fail(waiting->caller, "%s: a thread %s", fault,
           thread->state == State::finished ? "has returned" : "waits somewhere else");
    }
  }
  return true;
}

// Runs a warp until each of its threads has finished or reached a barrier.
void run_warp(int warp) {
  const int first = warp * LANES;
  const int lanes = thread_count - first < LANES ? thread_count - first : LANES;
  while (true) {
    for (int step = 0; step < lanes; ++step) {
      running = first + in_order(step, lanes);
      threadIdx = threads[running].index;
      clock.thread = clock.first_thread + running;
      scheduler.switch_to(threads[running].fiber);
      running = -1;
      if (report->text[0]) longjmp(abandon, 1);
    }
    if (!all_wait(threads + first, lanes, State::at_warp_call, "divergent warp call")) return;
    if (lanes < LANES) fail(threads[first].caller, "divergent warp call: the warp is not full");
    if (threads[first].site == int(WarpCall::sync)) clock.last_warp_sync[warp] = ++clock.now;
    for (int rank = first; rank < first + LANES; ++rank) exchanged[rank] = threads[rank].offered;
  }
}

void run_block() {
  for (int rank = 0; rank < thread_count; ++rank) {
    threads[rank].fiber.prepare(stacks[rank], STACK_BYTES, run_thread);
  }
  clock.block_start = ++clock.now;
  const int warps = (thread_count + LANES - 1) / LANES;
  do {
    clock.last_barrier = ++clock.now;
    for (int step = 0; step < warps; ++step) run_warp(in_order(step, warps));
  } while (all_wait(threads, thread_count, State::at_barrier, "divergent barrier"));
  clock.first_thread += thread_count;
}

dim3 unravel(size_t rank, dim3 shape) {
  return {unsigned(rank % shape.x), unsigned(rank / shape.x % shape.y),
          unsigned(rank / shape.x / shape.y)};
}

void run_grid(size_t shared_bytes) {
  const size_t all_shared_bytes = shared_bytes + (kernel->shared_end - kernel->shared_start);
  // The linker may pad the start of the static part.
  if (shared_bytes > MOST_SHARED_BYTES || all_shared_bytes > MOST_SHARED_BYTES + 32) {
    fail(nullptr, "launch: %zu bytes of shared memory exceed 48 KiB", all_shared_bytes);
  }
  memory.add({kernel->shared_start, kernel->shared_end, true, true});
  memory.add({dynamic_bytes, dynamic_bytes + shared_bytes, true, true});
  memory.open();
  clock = {};
  clock.first_thread = 1;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (int rank = 0; rank < thread_count; ++rank) threads[rank].index = unravel(rank, blockDim);
  const size_t blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
  for (size_t step = 0; step < blocks; ++step) {
    blockIdx = unravel(in_order(step, blocks), gridDim);
    run_block();
  }
}

}  // namespace

void fail(const void* caller, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int used = vsnprintf(report->text, sizeof report->text, format, values);
  va_end(values);
  if (caller) {
    snprintf(report->text + used, sizeof report->text - used,
             " (block %u,%u,%u, thread %u,%u,%u)", blockIdx.x, blockIdx.y, blockIdx.z,
             threadIdx.x, threadIdx.y, threadIdx.z);
    report->code_offset = static_cast<const char*>(caller) - 1 - kernel->image;
  }
  if (running >= 0) wait(State::finished, 0, caller);
  longjmp(abandon, 1);
}

void fail_index(long long index, long long length) {
  fail(CALLER, "out of bounds: index %lld on an axis of length %lld", index, length);
}

void barrier(int site) { wait(State::at_barrier, site, CALLER); }

const unsigned long long* exchange(WarpCall call, unsigned mask, unsigned long long value) {
  if (mask != ~0u) fail(CALLER, "divergent warp call: the mask %#x leaves out lanes", mask);
  threads[running].offered = value;
  wait(State::at_warp_call, int(call), CALLER);
  return exchanged + running / LANES * LANES;
}

int lane() { return running % LANES; }

void* dynamic_shared() { return dynamic_bytes; }

void limit_threads(int most, int) {
  if (thread_count > most) fail(CALLER, "launch: more threads than the bound of %d", most);
}

void touch(const void* pointer, size_t bytes, Access access, const void* caller) {
  const char* address = static_cast<const char*>(pointer);
  if (size_t(address - stacks[running]) < STACK_BYTES) return;
  if (Region* region = memory.find(address, bytes)) {
    return region->check(address, bytes, access, caller);
  }
  const bool is_constant = address >= kernel->image && address < kernel->shared_start;
  if (access == Access::read && is_constant) return;
  for (const dim3* builtin : {&threadIdx, &blockIdx, &blockDim, &gridDim}) {
    if (size_t(address - reinterpret_cast<const char*>(builtin)) < sizeof(dim3)) return;
  }
  fail(caller, "out of bounds: %zu bytes outside every array", bytes);
}

void add_array(const void* data, const long long* shape, const long long* stride, int axes,
               size_t item_bytes, bool writable) {
  const char *start = static_cast<const char*>(data), *end = start + item_bytes;
  for (int axis = 0; axis < axes; ++axis) {
    if (shape[axis] == 0) return;
    (stride[axis] < 0 ? start : end) += (shape[axis] - 1) * stride[axis] * (long long)item_bytes;
  }
  memory.add({start, end, writable, false});
}

extern "C" void simt_launch(const Kernel* chosen, const dim3* grid, const dim3* block,
                            size_t shared_bytes, void* const* values, const size_t* sizes,
                            size_t count, Report* outcome) {
  kernel = chosen;
  gridDim = *grid;
  blockDim = *block;
  arguments = values;
  report = outcome;
  backwards = !backwards;
  if (setjmp(abandon) == 0) {
    kernel->declare(values, sizes, count);
    run_grid(shared_bytes);
  }
  memory.close();
}

}  // namespace simt

// Kernels are compiled with g++'s sanitizers, and these take the place of their libraries.
#define ACCESS_HOOK(name, bytes, access, ...)                    \
  extern "C" void __tsan_##name(void* address, ##__VA_ARGS__) {  \
    simt::touch(address, bytes, simt::Access::access, CALLER);   \
  }
#define ACCESS_HOOKS(access)                                                       \
  ACCESS_HOOK(access##1, 1, access) ACCESS_HOOK(access##2, 2, access)              \
  ACCESS_HOOK(access##4, 4, access) ACCESS_HOOK(access##8, 8, access)              \
  ACCESS_HOOK(access##16, 16, access) ACCESS_HOOK(access##_range, size, access, size_t size)
ACCESS_HOOKS(read)
ACCESS_HOOKS(write)
extern "C" void __tsan_init() {}

#define FAULT_HOOK(name, text) \
  extern "C" void __ubsan_handle_##name##_abort() { simt::fail(CALLER, text); }
FAULT_HOOK(out_of_bounds, "out of bounds: an index outside a shared or local array")
FAULT_HOOK(type_mismatch_v1, "misaligned: an address is not a multiple of its type's alignment")
FAULT_HOOK(add_overflow, "overflow: a signed sum")
FAULT_HOOK(sub_overflow, "overflow: a signed difference")
FAULT_HOOK(mul_overflow, "overflow: a signed product")
FAULT_HOOK(negate_overflow, "overflow: a negation")
FAULT_HOOK(divrem_overflow, "overflow: an integer division, perhaps by zero")
FAULT_HOOK(float_cast_overflow, "overflow: a float does not fit the integer it is cast to")
FAULT_HOOK(shift_out_of_bounds, "overflow: a shift by a negative count, or the width or more")
