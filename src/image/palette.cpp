#include "image/palette.h"

#include <algorithm>
#include <array>
#include <limits>
#include <stdexcept>

#include "image/look_up.h"

namespace ringloader {
namespace {

constexpr std::size_t kMostValues = 256;

void require_sizes(WordLayout layout, std::size_t words, std::size_t codes) {
  std::size_t count = 0;
  if (__builtin_mul_overflow(layout.images, layout.channels, &count) ||
      __builtin_mul_overflow(count, layout.plane, &count) || count != words || count != codes) {
    throw std::invalid_argument("the words, their codes and their layout differ in size");
  }
}

/// The values of one run.
class Palette {
 public:
  /// Returns how many of the `words` it has codes for.
  std::size_t encode(std::span<const std::uint32_t> words, std::uint8_t* codes) {
    std::uint64_t* const table = table_.data();
    for (std::size_t at = 0; at < words.size(); ++at) {
      const std::uint64_t key = kUsed | words[at];
      std::uint32_t slot = words[at] * 0x9E3779B1U >> (32 - kBits);
      while (table[slot] >> 8 != key) [[unlikely]] {
        if (table[slot] != 0) {
          slot = (slot + 1) % kSlots;
        } else if (slots_.size() == kMostValues) {
          return at;
        } else {
          table[slot] = key << 8 | slots_.size();
          slots_.push_back(slot);
        }
      }
      codes[at] = static_cast<std::uint8_t>(table[slot]);
    }
    return words.size();
  }

  /// Ends a run of that `length`, and leaves this empty.
  void move_to(std::vector<std::uint32_t>& palettes, std::size_t length) {
    palettes.push_back(static_cast<std::uint32_t>(length));
    palettes.push_back(static_cast<std::uint32_t>(slots_.size()));
    for (const std::uint32_t slot : slots_) {
      palettes.push_back(static_cast<std::uint32_t>(table_[slot] >> 8));
      table_[slot] = 0;
    }
    slots_.clear();
  }

 private:
  // So sparse that a word is nearly always in the first slot that is tried.
  static constexpr int kBits = 14;
  static constexpr std::uint32_t kSlots = 1U << kBits;
  static constexpr std::uint64_t kUsed = 1ULL << 32;

  /// A key, and its code in the lowest byte.
  std::vector<std::uint64_t> table_ = std::vector<std::uint64_t>(kSlots);
  std::vector<std::uint32_t> slots_;
};

}  // namespace

std::optional<std::vector<std::uint32_t>> pack_words(std::span<const std::uint32_t> words,
                                                     WordLayout layout,
                                                     std::span<std::uint8_t> codes) {
  require_sizes(layout, words.size(), codes.size());
  if (words.empty() || words.size() > std::numeric_limits<std::uint32_t>::max()) return {};
  std::vector<std::uint32_t> palettes;
  Palette palette;
  std::size_t done = 0;
  const auto is_too_long = [&] { return palettes.size() > done / 4 + 4 * kMostValues; };
  for (std::size_t channel = 0; channel < layout.channels; ++channel) {
    std::size_t run_start = done;
    for (std::size_t image = 0; image < layout.images; ++image) {
      std::size_t at = (image * layout.channels + channel) * layout.plane;
      for (const std::size_t end = at + layout.plane; at < end;) {
        const std::size_t count = palette.encode(words.subspan(at, end - at), &codes[at]);
        at += count;
        done += count;
        if (at == end) break;
        palette.move_to(palettes, done - run_start);
        run_start = done;
        if (is_too_long()) return {};
      }
    }
    palette.move_to(palettes, done - run_start);
    if (is_too_long()) return {};
  }
  return palettes;
}

void unpack_words(std::span<const std::uint8_t> codes, std::span<const std::uint32_t> palettes,
                  WordLayout layout, std::span<std::uint32_t> words) {
  require_sizes(layout, words.size(), codes.size());
  std::array<std::uint32_t, kMostValues> values{};
  std::size_t left = 0;
  const auto next_run = [&] {
    if (palettes.size() < 2 || palettes[1] > std::min(kMostValues, palettes.size() - 2)) {
      throw std::invalid_argument("a palette is missing or cut short");
    }
    left = palettes[0];
    std::ranges::copy(palettes.subspan(2, palettes[1]), values.begin());
    palettes = palettes.subspan(2 + std::size_t{palettes[1]});
  };
  for (std::size_t channel = 0; channel < layout.channels; ++channel) {
    for (std::size_t image = 0; image < layout.images; ++image) {
      std::size_t at = (image * layout.channels + channel) * layout.plane;
      for (const std::size_t end = at + layout.plane; at < end;) {
        if (left == 0) next_run();
        const std::size_t count = std::min(left, end - at);
        look_up_words(codes.subspan(at, count), values, &words[at]);
        at += count;
        left -= count;
      }
    }
  }
  if (left != 0 || !palettes.empty()) throw std::invalid_argument("the palettes are too long");
}

}  // namespace ringloader
