// The first pass over a scan: it finds where the units start, and decodes no AC coefficient.
//
// Lanes start at arbitrary bytes, as if a unit began there. A Huffman decoder that starts out of
// step soon falls into step, and once two readers start a unit at the same bit they agree for good.
// So the lane that is known to be right runs on until it meets the next, and takes that one's work.
// Restart markers need no guess: each lane takes one restart interval after the other.
#pragma once

#include <vector>

#include "image/jpeg/scan.h"

namespace ringloader::jpeg {

/// The symbols that a look-up covers. It holds only if their block does not end before the last.
struct alignas(2) Leap {
  static constexpr int kBits = 12;
  static constexpr std::uint8_t kTooFar = kBlock + 1;  ///< For any block, as is a long code word.
  static constexpr std::uint8_t kThenEnds = kTooFar + kBlock;  ///< Added if the last ends a block.
  std::uint8_t bits = 0;
  std::uint8_t advance = kTooFar;
};

/// All that a step reads is here, where one register reaches it.
struct SkimMemory {
  // By a lane's state, once a leap has been added to it:
  std::array<const Leap*, kStates> table{};      ///< For the next step. Null if it did not hold.
  std::array<std::uint16_t, kStates> settled{};  ///< The next block's start, if one has ended.
  std::array<std::uint8_t, kStates> has_ended{};

  std::array<Leap, kTables << Leap::kBits> leaps;
  std::array<Leap, 1 << Leap::kBits> shorter_leaps;
  std::array<QuickCode, 2> dc;
  Buffer lanes{Buffer::Sparse{}};
  std::vector<std::uint32_t> block_starts;
};

/// Appends a Checkpoint's word for each unit from `first` up to `end`. `first` is 0, or begins a
/// restart interval. False if the scan is damaged there, or ends before those units do.
bool skim(const Header& header, Scan scan, std::size_t first, std::size_t end, SkimMemory& memory,
          std::vector<std::uint64_t>& checkpoints);

}  // namespace ringloader::jpeg
