#include "races.h"

#include <algorithm>

namespace standin {

__thread Footprint* footprint;

void Footprint::add(const void* address, size_t bytes, bool write) {
  std::vector<Run>& runs = write ? writes : reads;
  uintptr_t begin = uintptr_t(address);
  if (!runs.empty() && runs.back().end == begin) runs.back().end += bytes;
  else if (bytes) runs.push_back({begin, begin + bytes});
}

void Footprint::finish() {
  for (std::vector<Run>* runs : {&reads, &writes}) {
    std::ranges::sort(*runs, {}, &Run::begin);
    std::vector<Run> merged;
    for (Run run : *runs) {
      if (!merged.empty() && run.begin <= merged.back().end) merged.back().end = std::max(merged.back().end, run.end);
      else merged.push_back(run);
    }
    *runs = std::move(merged);
  }
}

const void* Footprint::common(const std::vector<Run>& a, const std::vector<Run>& b) {
  for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
    if (x->end <= y->begin) x++;
    else if (y->end <= x->begin) y++;
    else return (void*)std::max(x->begin, y->begin);
  }
  return nullptr;
}

const void* Footprint::conflict(const Footprint& other) const {
  for (const void* byte : {common(writes, other.writes), common(writes, other.reads), common(reads, other.writes)}) {
    if (byte) return byte;
  }
  return nullptr;
}

}  // namespace standin
