#include "pipeline/written_pages.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

namespace ringloader {
namespace {

/// The kernel's documentation of /proc/<pid>/pagemap has the bits.
class PageMap {
 public:
  explicit PageMap(pid_t process) {
    file_.rdbuf()->pubsetbuf(nullptr, 0);
    file_.open("/proc/" + std::to_string(process) + "/pagemap", std::ios::binary);
  }

  /// Empty if it cannot be read.
  std::optional<bool> may_have_own_page(std::span<const std::byte> range) {
    constexpr std::uint64_t kPresent = 1ULL << 63;
    constexpr std::uint64_t kSwapped = 1ULL << 62;
    constexpr std::uint64_t kOfAFile = 1ULL << 61;
    constexpr std::uint64_t kExclusive = 1ULL << 56;
    const auto may_be_own = [](std::uint64_t page) {
      return (page & kSwapped) != 0 ||
             (page & (kPresent | kOfAFile | kExclusive)) == (kPresent | kExclusive);
    };
    const auto address = reinterpret_cast<std::uintptr_t>(range.data());
    const std::size_t page_bytes = getpagesize();
    const std::size_t end = (address + range.size() + page_bytes - 1) / page_bytes;
    std::vector<std::uint64_t> pages;
    for (std::size_t at = address / page_bytes; at < end; at += pages.size()) {
      pages.resize(std::min<std::size_t>(end - at, 4096));
      file_.seekg(static_cast<std::streamoff>(at * sizeof(std::uint64_t)));
      if (!file_.read(reinterpret_cast<char*>(pages.data()), std::span(pages).size_bytes())) {
        return std::nullopt;
      }
      if (std::ranges::any_of(pages, may_be_own)) return true;
    }
    return false;
  }

 private:
  std::ifstream file_;
};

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
  if (own.may_have_own_page(std::as_bytes(std::span(&own, 1))) != true) return false;
  const auto is_shared = [&](std::span<const std::byte> range) {
    return own.may_have_own_page(range) == false && childs.may_have_own_page(range) == false;
  };
  return !has_merged_pages() && std::ranges::all_of(ranges, is_shared);
}

}  // namespace ringloader
