// Checks each access of a kernel for bounds, races and unwritten memory.
//
// Time is counted in synchronisations. Two accesses are ordered if one thread made both, or a
// barrier of their block or warp lies between them. Nothing orders different blocks.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "runtime.h"

namespace simt {

// What fills fresh device memory: a NaN both as float32 and, twice over, as float64.
constexpr uint32_t UNWRITTEN = SIMT_UNWRITTEN;

struct Clock {
  uint32_t now, block_start, last_barrier, last_warp_sync[LANES];
  uint32_t first_thread, thread;  // of the running block, and the running one; counted from 1
};
inline Clock clock;

struct Use {
  uint32_t thread;  // 0 if there was none
  uint32_t time : 31;
  uint32_t atomic : 1;

  bool in_other_block() const { return thread != 0 && thread < clock.first_thread; }

  bool is_concurrent() const {
    if (thread == 0 || thread == clock.thread) return false;
    if (in_other_block()) return true;
    const uint32_t warp = (thread - clock.first_thread) / LANES;
    const bool same_warp = warp == (clock.thread - clock.first_thread) / LANES;
    return time >= clock.last_barrier && !(same_warp && time < clock.last_warp_sync[warp]);
  }
};

// The recent uses of a word or a byte.
struct History {
  Use write, read, older_read;
  uint32_t block_start;  // tells whether shared memory was last used by this block
  bool by_byte;          // whether the word's bytes have histories of their own

  // Returns the use with which this access races, if any.
  const Use* record(Access access) {
    const Use use{clock.thread, clock.now, access == Access::atomic};
    if (write.is_concurrent() && !(write.atomic && use.atomic)) return &write;
    if (access == Access::read) {
      if (read.thread != use.thread && !older_read.in_other_block() &&
          (read.in_other_block() || read.is_concurrent())) {
        older_read = read;
      }
      read = use;
      return nullptr;
    }
    if (read.is_concurrent()) return &read;
    if (older_read.is_concurrent()) return &older_read;
    if (!write.in_other_block()) write = use;
    return nullptr;
  }
};

struct Region {
  const char *start, *end;
  bool writable, shared;
  History *words, *bytes;

  bool holds(const char* address, size_t size) const {
    return address >= start && address + size <= end;
  }

  // The system maps these zeros only as they are used.
  void open() {
    const size_t count = (end - start) / 4 + 2;
    words = writable ? static_cast<History*>(calloc(count, sizeof(History))) : nullptr;
    bytes = nullptr;
  }

  void close() {
    free(words);
    free(bytes);
  }

  void check(const char* address, size_t size, Access access, const void* caller) {
    if (!writable && access != Access::read) fail(caller, "read-only: a const array is written");
    const bool was_written = writable && record(address, size, access, caller);
    if (access == Access::write || was_written) return;
    uint32_t word;
    memcpy(&word, address - uintptr_t(address) % 4, 4);
    if (shared || word == UNWRITTEN) {
      fail(caller, "uninitialised: byte %td of %s is read", address - start, name());
    }
  }

 private:
  const char* name() const { return shared ? "shared memory" : "an array"; }

  // Returns whether any of the bytes had been written. A struct's padding never is.
  bool record(const char* address, size_t size, Access access, const void* caller) {
    bool was_written = false;
    const size_t first = address - start + uintptr_t(start) % 4, last = first + size;
    for (size_t offset = first; offset < last;) {
      History* history = &words[offset / 4];
      if (shared && history->block_start != clock.block_start) {
        *history = {{}, {}, {}, clock.block_start, false};
      }
      if (!history->by_byte && (offset % 4 != 0 || last - offset < 4)) split(offset / 4);
      const bool by_byte = history->by_byte;
      if (by_byte) history = &bytes[offset];
      was_written |= history->write.thread != 0;
      if (const Use* other = history->record(access)) {
        fail(caller, "race: byte %td of %s is also %s by a thread of %s block", address - start,
             name(), other == &history->write ? "written" : "read",
             other->in_other_block() ? "another" : "this");
      }
      offset += by_byte ? 1 : 4;
    }
    return was_written;
  }

  void split(size_t word) {
    if (!bytes) bytes = static_cast<History*>(calloc(end - start + 8, sizeof(History)));
    for (size_t byte = 0; byte < 4; ++byte) bytes[4 * word + byte] = words[word];
    words[word].by_byte = true;
  }
};

// All the memory that one launch may use.
class Memory {
 public:
  // Writable regions that overlap are joined, so that each byte has one history.
  void add(Region region) {
    if (region.start == region.end) return;
    for (int index = 0; index < count_; ++index) {
      const Region other = regions_[index];
      if (region.writable && other.writable && region.start < other.end &&
          other.start < region.end) {
        if (other.start < region.start) region.start = other.start;
        if (other.end > region.end) region.end = other.end;
        regions_[index] = regions_[--count_];
        return add(region);
      }
    }
    if (count_ == MOST_REGIONS) fail(nullptr, "arguments: too many arrays");
    regions_[count_++] = region;
  }

  // Writable regions go first, so that reads through a const alias are recorded too.
  void open() {
    int writable = 0;
    for (int index = 0; index < count_; ++index) {
      Region region = regions_[index];
      region.open();
      regions_[index] = regions_[region.writable ? writable : index];
      regions_[region.writable ? writable++ : index] = region;
    }
  }

  void close() {
    while (count_ > 0) regions_[--count_].close();
  }

  Region* find(const char* address, size_t size) {
    for (int index = 0; index < count_; ++index) {
      if (regions_[index].holds(address, size)) return &regions_[index];
    }
    return nullptr;
  }

 private:
  static constexpr int MOST_REGIONS = 64;
  Region regions_[MOST_REGIONS];
  int count_ = 0;
};

}  // namespace simt
