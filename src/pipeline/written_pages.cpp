#include "pipeline/written_pages.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "io/per_process.h"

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

/// Any thread may read it.
class KernelFile {
 public:
  explicit KernelFile(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  ~KernelFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  KernelFile(const KernelFile&) = delete;
  KernelFile& operator=(const KernelFile&) = delete;

  /// As an array of T. Empty if they cannot be read.
  template <typename T = std::uint64_t>
  [[nodiscard]] std::vector<T> read(std::size_t first, std::size_t count) const {
    std::vector<T> values(count);
    const std::size_t bytes = std::span(values).size_bytes();
    const auto start = static_cast<off_t>(first * sizeof(T));
    if (std::cmp_not_equal(pread(descriptor_, values.data(), bytes, start), bytes)) values.clear();
    return values;
  }

 private:
  int descriptor_;
};

/// They stay open, since to open them takes as long as to check 10 MB.
struct OwnFiles {
  KernelFile pages{"/proc/self/pagemap"};
  KernelFile merged_here{"/proc/self/ksm_merging_pages"};
  KernelFile merged_anywhere{"/sys/kernel/mm/ksm/pages_sharing"};

  /// Kernel same-page merging shares pages that have been written.
  [[nodiscard]] bool has_merged_pages() const {
    std::vector<char> digit = merged_here.read<char>(0, 1);
    if (digit.empty()) digit = merged_anywhere.read<char>(0, 1);
    return !digit.empty() && digit.front() != '0';
  }
};

std::size_t page_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) / getpagesize();
}

/// To read a page map costs as much as to copy a tenth of its pages, so the child's is read only
/// where it matters. An anonymous page that is not our own can only be shared with the child,
/// unless it is the kernel's page of zeros.
bool is_surely_shared(std::uint64_t parents, std::span<const std::byte> contents) {
  return is_anonymous(parents) && !may_be_own(parents) &&
         std::ranges::any_of(contents.first(std::min<std::size_t>(contents.size(), 256)),
                             [](std::byte byte) { return byte != std::byte{0}; });
}

bool shares_part(const KernelFile& own, pid_t child, std::span<const std::byte> part) {
  const std::size_t first = page_of(part.data());
  const std::vector<std::uint64_t> pages = own.read(first, page_of(&part.back()) + 1 - first);
  const std::size_t size = getpagesize();
  const std::size_t skipped = reinterpret_cast<std::uintptr_t>(part.data()) % size;
  const auto contents_of = [&](std::size_t page) {
    const std::size_t begin = std::max(page * size, skipped) - skipped;
    const auto all =
        part.subspan(begin, std::min((page + 1) * size - skipped, part.size()) - begin);
    // The first bytes of all pages would compete for a few lines of the processor's cache.
    return all.size() == size ? all.subspan(page * 64 % size) : all;
  };
  constexpr std::size_t kAhead = 16;
  for (std::size_t page = 0; page < pages.size(); ++page) {
    if (page + kAhead < pages.size()) __builtin_prefetch(contents_of(page + kAhead).data());
    if (!is_surely_shared(pages[page], contents_of(page))) {
      const KernelFile childs("/proc/" + std::to_string(child) + "/pagemap");
      return std::ranges::equal(pages, childs.read(first, pages.size()), is_shared);
    }
  }
  return !pages.empty();
}

}  // namespace

bool shares_pages_with(pid_t child, const Ranges& ranges, Pool& pool) {
  std::atomic<bool> is_shared = true;
  const auto& files = per_process<OwnFiles>();
  const KernelFile& own = files.pages;
  // Some sandboxes have the file, but show no writes in it. This page has just been written.
  if (std::ranges::none_of(own.read(page_of(&is_shared), 1), may_be_own)) return false;
  // A part is what one page table maps, so that no two threads need the same table's lock.
  constexpr std::size_t kAtOnce = std::size_t{2} << 20;
  Ranges parts;
  for (std::span<const std::byte> rest : ranges) {
    for (; !rest.empty(); rest = rest.subspan(parts.back().size())) {
      const std::size_t room = kAtOnce - reinterpret_cast<std::uintptr_t>(rest.data()) % kAtOnce;
      parts.push_back(rest.first(std::min(room, rest.size())));
    }
  }
  const auto look = [&](std::size_t begin, std::size_t end, Scratch&) {
    for (std::size_t at = begin; at < end && is_shared; ++at) {
      if (!shares_part(own, child, parts[at])) is_shared = false;
    }
  };
  pool.start({parts.size(), kAtOnce / 10, look}).finish();
  return is_shared && !files.has_merged_pages();
}

}  // namespace ringloader
