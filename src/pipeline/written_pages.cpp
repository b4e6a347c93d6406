#include "pipeline/written_pages.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

namespace ringloader {
namespace {

// The kernel's documentation of /proc/<pid>/pagemap has these bits.
constexpr std::uint64_t kPresent = 1ULL << 63;
constexpr std::uint64_t kSwapped = 1ULL << 62;
constexpr std::uint64_t kOfAFile = 1ULL << 61;
constexpr std::uint64_t kExclusive = 1ULL << 56;

bool is_anonymous(std::uint64_t page) { return (page & (kPresent | kOfAFile)) == kPresent; }

bool may_be_own(std::uint64_t page) {
  return (page & kSwapped) != 0 || (is_anonymous(page) && (page & kExclusive) != 0);
}

/// The last test is for a page that the parent has dropped, and an older child still shares.
bool is_shared(std::uint64_t parents, std::uint64_t childs) {
  return !may_be_own(parents) && !may_be_own(childs) &&
         (is_anonymous(parents) || !is_anonymous(childs));
}

class PageMap {
 public:
  explicit PageMap(pid_t process) {
    file_.rdbuf()->pubsetbuf(nullptr, 0);
    file_.open("/proc/" + std::to_string(process) + "/pagemap", std::ios::binary);
  }

  /// Empty if they cannot be read.
  std::vector<std::uint64_t> read(std::size_t first, std::size_t count) {
    std::vector<std::uint64_t> pages(count);
    file_.seekg(static_cast<std::streamoff>(first * sizeof(std::uint64_t)));
    if (!file_.read(reinterpret_cast<char*>(pages.data()), std::span(pages).size_bytes())) {
      pages.clear();
    }
    return pages;
  }

 private:
  std::ifstream file_;
};

std::size_t page_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) / getpagesize();
}

/// Kernel same-page merging shares pages that have been written.
bool has_merged_pages() {
  std::size_t count = 0;
  return (std::ifstream("/proc/self/ksm_merging_pages") >> count ||
          std::ifstream("/sys/kernel/mm/ksm/pages_sharing") >> count) &&
         count > 0;
}

}  // namespace

bool shares_pages_with(pid_t child, const Ranges& ranges) {
  PageMap own(getpid());
  PageMap childs(child);
  // Some sandboxes have the file, but show no writes in it. This page has just been written.
  if (std::ranges::none_of(own.read(page_of(&own), 1), may_be_own)) return false;
  for (const std::span<const std::byte> range : ranges) {
    constexpr std::size_t kAtOnce = 4096;
    const std::size_t end = page_of(&range.back()) + 1;
    for (std::size_t at = page_of(range.data()); at < end; at += kAtOnce) {
      const std::size_t count = std::min(kAtOnce, end - at);
      const std::vector<std::uint64_t> pages = own.read(at, count);
      if (pages.empty() || !std::ranges::equal(pages, childs.read(at, count), is_shared))
        return false;
    }
  }
  return !has_merged_pages();
}

}  // namespace ringloader
