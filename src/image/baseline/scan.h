// The entropy-coded data, and where a reader stands in it.
//
// A Huffman decoder mostly waits: each look-up needs the length that the one before it gave. So
// both passes over a scan take turns among several lanes, and a step has no branch that depends on
// the data. One look-up covers as many symbols as fit in its bits.
#pragma once

#include "image/baseline/header.h"

namespace ringloader::baseline {

/// Without stuffed bytes.
struct Scan {
  /// A lane may read this many bytes past the end, which are zero.
  static constexpr std::size_t kSlack = 64;
  const std::uint8_t* data = nullptr;
  std::size_t bits = 0;
};

/// Copies the data up to the first marker, or at least its first `wanted` bits.
Scan unstuff(Bytes stuffed, std::size_t wanted, Buffer& storage);

/// The start of a unit: all that is needed to decode from there.
class Checkpoint {
 public:
  using Predictors = std::array<int, 3>;  ///< The latest DC coefficient of each component.
  static constexpr int kPositionBits = 28;
  static constexpr int kLargestDc = 2047;

  Checkpoint(std::size_t position, const Predictors& dc) : word_(position) {
    for (std::size_t i = 0; i < dc.size(); ++i) {
      word_ |= static_cast<std::uint64_t>(dc[i] & 0xFFF) << (kPositionBits + 12 * i);
    }
  }
  explicit Checkpoint(std::uint64_t word) : word_(word) {}

  [[nodiscard]] std::uint64_t word() const { return word_; }
  [[nodiscard]] std::size_t position() const { return word_ % (1U << kPositionBits); }
  [[nodiscard]] int dc(int component) const {
    return static_cast<int>(static_cast<std::int64_t>(word_ << (24 - 12 * component)) >> 52);
  }

 private:
  std::uint64_t word_;
};

/// A lane's state is kStateStride times the block within the unit, plus the coefficients of that
/// block that are done. A step adds to it, so bit 6 then says that the block has ended.
constexpr int kStateStride = 256;
constexpr int kMostUnitBlocks = 6;

/// There is a look-up table for each of luma DC, luma AC, chroma DC and chroma AC.
constexpr int kTables = 4;

struct Transitions {
  static constexpr std::size_t kStates = std::size_t{kMostUnitBlocks} * kStateStride;
  std::array<std::uint16_t, kStates> settled{};  ///< The next block's start, if one has ended.
  std::array<std::uint16_t, kStates> table{};    ///< Where the table for the next step starts.

  Transitions() = default;

  /// `entries` is the size of one table.
  constexpr Transitions(int luma_blocks, int unit_blocks, int entries) {
    for (int state = 0; state < unit_blocks * kStateStride; ++state) {
      const bool has_ended = (state & kBlock) != 0;
      const int block = (state / kStateStride + (has_ended ? 1 : 0)) % unit_blocks;
      settled[state] = has_ended ? block * kStateStride : state;
      table[state] =
          entries * ((block < luma_blocks ? 0 : 2) + (settled[state] % kStateStride > 0 ? 1 : 0));
    }
  }
};

template <int kEntries>
const Transitions& transitions_for(const Header& header) {
  static constexpr std::array<Transitions, 4> kAll{
      {{1, 1, kEntries}, {1, 3, kEntries}, {2, 4, kEntries}, {4, 6, kEntries}}};
  return kAll[header.components == 1 ? 0 : 1 + header.luma_blocks() / 2];
}

inline const Code& code_of(const Header& header, std::size_t table) {
  return table % 2 == 0 ? header.codes[table / 2].dc : header.codes[table / 2].ac;
}

}  // namespace ringloader::baseline
