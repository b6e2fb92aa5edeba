// Races between streams: two operations that nothing orders must not share a byte that either writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace standin {

// Footprint is the global memory that one operation reads and writes.
class Footprint {
 public:
  void add(const void* address, size_t bytes, bool write);
  // Sorts what was added, which conflict needs.
  void finish();
  // The address of a byte that one writes and the other touches, or null.
  const void* conflict(const Footprint& other) const;

 private:
  struct Run {
    uintptr_t begin, end;
  };
  static const void* common(const std::vector<Run>& a, const std::vector<Run>& b);
  std::vector<Run> reads, writes;
};

// Of the operation that this thread runs, if another stream's may run beside it.
[[gnu::tls_model("initial-exec")]] extern __thread Footprint* footprint;

inline void touch(const void* address, size_t bytes, bool write) {
  if (footprint) footprint->add(address, bytes, write);
}

}  // namespace standin
