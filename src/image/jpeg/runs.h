// The second pass over a scan: it decodes runs of units, each from its own checkpoint.
#pragma once

#include <functional>

#include "image/jpeg/scan.h"

namespace ringloader::jpeg {

struct BlockRun {  // NOLINT(cppcoreguidelines-pro-type-member-init): a Checkpoint has no default.
  Checkpoint start;
  std::size_t unit = 0;  ///< The checkpoint's.
  int skipped = 0;       ///< The units between the checkpoint and the first that is wanted.
};

/// The one or two symbols that a look-up covers. The last one's value need not be among its bits.
struct alignas(8) Pair {
  static constexpr int kBits = 10;
  static constexpr std::uint8_t kAlone = 2 * kBlock;

  std::uint8_t bits = 0;
  std::uint8_t advance = 0;
  std::uint8_t first_advance = kAlone;  ///< kBlock if even the first code word is too long.
  std::int8_t first_value = 0;
  std::uint16_t mask = 0;  ///< The last value is the last bits under this mask, plus `bias`.
  std::int16_t bias = 0;
};

/// All that a step reads is here, where one register reaches it.
struct RunMemory {
  std::array<Pair, kTables << Pair::kBits> pairs;
  std::array<Pair, 1 << Pair::kBits> singles;
  // By a lane's state, in which bit 6 says that a block has ended:
  std::array<const Pair*, kStates> table{};      ///< For the next step.
  std::array<std::uint16_t, kStates> settled{};  ///< The next block's start, if one has ended.
  std::array<std::uint8_t, kStates> places{};
  const Header* header = nullptr;
  Pair slow;
  Buffer coefficients;
};

/// Gets the number of a run and its blocks, each ordered by kPlaces.
using RunSink = std::function<void(std::size_t run, const std::int16_t* blocks)>;

/// Decodes `units` units of each run, in no fixed order. `skim` must have passed them: with
/// checkpoints of another scan it stays in bounds, and no more. False if it runs off the end.
bool decode_runs(const Header& header, Scan scan, std::span<const BlockRun> runs, int units,
                 RunMemory& memory, const RunSink& sink);

}  // namespace ringloader::jpeg
