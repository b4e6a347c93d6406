// The entropy-coded data, and where a reader stands in it.
//
// A Huffman decoder mostly waits: each look-up needs the length that the one before it gave. So
// both passes over a scan take turns among several lanes, and a step has no branch that depends on
// the data. One look-up covers as many symbols as fit in its bits.
#pragma once

#include <cstdlib>
#include <limits>

#include "image/jpeg/header.h"

namespace ringloader::jpeg {

/// Without stuffed bytes.
struct Scan {
  /// A lane may read this many bytes past the end, which are zero.
  static constexpr std::size_t kSlack = 64;
  const std::uint8_t* data = nullptr;
  std::size_t bits = 0;
  /// Where each restart interval begins, and where the last of them ends.
  std::span<const std::uint32_t> intervals = {};
};

/// Copies entropy-coded data up to the first marker that is not the next restart marker.
class Unstuffer {
 public:
  /// It may stop once it has that many `bits` or whole `intervals`.
  struct Enough {
    std::size_t bits = std::numeric_limits<std::size_t>::max();
    std::size_t intervals = std::numeric_limits<std::size_t>::max();
  };
  /// The result lives until the next call. The slack has to fit behind `out`.
  Scan operator()(Bytes stuffed, Enough enough, std::uint8_t* out);

 private:
  std::vector<std::uint32_t> intervals_;
};

/// The start of a unit: all that is needed to decode from there.
class Checkpoint {
 public:
  using Predictors = std::array<int, 3>;  ///< The latest DC coefficient of each component.
  static constexpr int kPositionBits = 28;

  static bool can_hold(const Predictors& dc) {
    return (std::abs(dc[0]) | std::abs(dc[1]) | std::abs(dc[2])) < 1 << 11;
  }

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
/// block that are done. A step adds to it.
constexpr int kStateStride = 256;
constexpr std::size_t kStates = std::size_t{kMostUnitBlocks} * kStateStride;

/// There is a look-up table for each of luma DC, luma AC, chroma DC and chroma AC.
constexpr int kTables = 4;

inline const Code& code_of(const Header& header, std::size_t table) {
  return table % 2 == 0 ? header.codes[table / 2].dc : header.codes[table / 2].ac;
}

}  // namespace ringloader::jpeg
