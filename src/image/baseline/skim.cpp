#include "image/baseline/skim.h"

#include <algorithm>
#include <cstdlib>

// Nothing here uses Highway's vectors, but its targets bring shifts by a register.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/baseline/skim.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::baseline::HWY_NAMESPACE {
namespace {

constexpr int kEntries = 1 << Leap::kBits;
constexpr std::size_t kLanes = 4;
constexpr std::size_t kLeastLaneBits = 4096;    // Falling into step takes about as many.
constexpr std::size_t kMostLaneBits = 1 << 19;  // Bounds the lanes' memory.

/// Fills a table that is looked up by `bits` bits. The one for n bits of AC starts at `ac[1 << n]`.
void fill_leaps(const Code& code, int bits, const Leap* ac, Leap* HWY_RESTRICT out) {
  Leap* const end = out + (1 << bits);
  for (const Symbol symbol : code.symbols()) {
    if (symbol.length > bits) break;
    const Leap alone{static_cast<std::uint8_t>(symbol.bits()), symbol.advance};
    const int left = bits - symbol.bits();
    const int count = 1 << (bits - symbol.length);
    if (left <= 0 || symbol.advance == kBlock) {
      out = std::fill_n(out, count, alone);
      continue;
    }
    const int period = 1 << left;
    for (int i = 0; i < period; ++i) {
      const Leap rest = ac[period + i];
      const auto after = [&](std::uint8_t advance) {
        return std::min<std::uint8_t>(alone.advance + advance, kBlock);
      };
      out[i] = {static_cast<std::uint8_t>(alone.bits + rest.bits), after(rest.advance),
                rest.bits > 0 ? after(rest.advance_before_last) : std::uint8_t{0}};
    }
    for (int done = period; done < count; done *= 2) std::copy_n(out, done, out + done);
    out += count;
  }
  std::fill(out, end, Leap{.advance_before_last = kBlock});
}

void fill_tables(const Header& header, SkimMemory& memory) {
  Leap* const shorter = memory.shorter_leaps.data();
  for (std::size_t table = 0; table < (header.components == 1 ? 2 : kTables); table += 2) {
    const Codes& codes = header.codes[table / 2];
    for (int bits = 1; bits < Leap::kBits; ++bits) {
      fill_leaps(codes.ac, bits, shorter, shorter + (1 << bits));
    }
    fill_leaps(codes.dc, Leap::kBits, shorter, &memory.leaps[table * kEntries]);
    fill_leaps(codes.ac, Leap::kBits, shorter, &memory.leaps[(table + 1) * kEntries]);
  }
}

struct Lane {
  std::size_t position = 0;
  std::size_t state = 0;
  std::uint32_t* next = nullptr;   ///< Takes the end of the current block.
  std::uint32_t* first = nullptr;  ///< Holds where the lane started.
  std::size_t limit = 0;
  std::size_t past_fault = 0;  ///< Just behind the last place where no code word began.
};

class Skimmer {
 public:
  Skimmer(const Header& header, Scan scan, SkimMemory& memory)
      : header_(header),
        scan_(scan),
        memory_(memory),
        transitions_(transitions_for<kEntries>(header)),
        unit_blocks_(header.unit_blocks()) {}

  /// Fills `block_starts` for at least `units` units, and the start of the block behind them.
  bool find_blocks(std::size_t units) {
    std::vector<std::uint32_t>& starts = memory_.block_starts;
    starts.assign(1, 0);
    const auto all_units = static_cast<std::size_t>(header_.units().area());
    for (std::size_t done = 0; done < units; done = (starts.size() - 1) / unit_blocks_) {
      starts.resize(done * unit_blocks_ + 1);
      const std::size_t from = starts.back();
      if (from >= scan_.bits) return false;
      const std::size_t estimate = (scan_.bits - from) * (units - done) / (all_units - done);
      const std::size_t longest_unit = unit_blocks_ * kBlock * 32;
      const std::size_t bits = std::min(estimate + longest_unit, kLanes * kMostLaneBits);
      const bool is_sound = run_round(from, std::min(from + bits, scan_.bits));
      const bool has_advanced = starts.size() > (done + 1) * unit_blocks_;
      if (starts.size() <= units * unit_blocks_ && (!is_sound || !has_advanced)) return false;
    }
    return starts[units * unit_blocks_] <= scan_.bits;
  }

 private:
  /// One symbol. A fault is noted and stepped over, as the lane may only be out of step.
  HWY_NOINLINE Leap slow_leap(std::size_t table, std::size_t position, Lane& lane) const {
    const Symbol symbol = code_of(header_, table / kEntries).read(bits_at(scan_.data, position));
    if (symbol.length > 0) return {static_cast<std::uint8_t>(symbol.bits()), symbol.advance};
    lane.past_fault = position + 1;
    return {1, 0};
  }

  /// Takes turns until one of them is at its limit.
  template <std::size_t kCount>
  HWY_NOINLINE void run(Lane* lanes) const {
    const Leap* const leaps = memory_.leaps.data();
    const Transitions& transitions = transitions_;
    const std::uint8_t* const data = scan_.data;
    while (true) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kCount; ++i) {
        Lane& lane = lanes[i];
        std::size_t position = lane.position;
        std::size_t state = lane.state;
        std::uint32_t* next = lane.next;
        if (HWY_UNLIKELY(position >= lane.limit)) return;
        std::uint64_t window = bits_at(data, position);
#pragma GCC unroll 2
        for (int step = 0; step < 2; ++step) {  // A step takes 31 bits at most.
          const std::size_t table = transitions.table[state];
          const Leap* leap = &leaps[table + (window >> (64 - Leap::kBits))];
          state = transitions.settled[state];
          std::size_t bits = leap->bits;
          std::size_t advance = leap->advance;
          if (HWY_UNLIKELY((state + leap->advance_before_last) & kBlock)) {
            const Leap one = slow_leap(table, position, lane);
            bits = one.bits;
            advance = one.advance;
          }
          window <<= bits;
          position += bits;
          state += advance;
          *next = static_cast<std::uint32_t>(position);
          next += (state & kBlock) / kBlock;
        }
        lane.position = position;
        lane.state = state;
        lane.next = next;
      }
    }
  }

  /// Appends to `block_starts`. False if it has met a fault; what lies before that is appended.
  bool run_round(std::size_t from, std::size_t to) {
    const std::size_t count = to - from < kLanes * kLeastLaneBits ? 1 : kLanes;
    const std::size_t share = (to - from) / count;
    // A block takes at least two bits, and a lane may have to run on to the round's end.
    const std::size_t room = (to - from) / 2 + 64;
    auto* const records = memory_.lanes.reset<std::uint32_t>(count * room);
    std::array<Lane, kLanes> lanes;
    for (std::size_t i = 0; i < count; ++i) {
      std::uint32_t* const first = records + i * room;
      *first = static_cast<std::uint32_t>(from + i * share);
      lanes[i] = {.position = *first, .next = first + 1, .first = first, .limit = to};
    }
    if (count == kLanes) {
      // They move at about one speed, so when the last is at the end the others are at the next.
      run<kLanes>(lanes.data());
    }
    return stitch(std::span(lanes).first(count), to);
  }

  bool stitch(std::span<Lane> lanes, std::size_t to) {
    Lane* right = lanes.data();
    const std::uint32_t* kept = right->first;  // The unit from which `right` is known to be right.
    for (Lane& other : lanes.subspan(1)) {
      const std::uint32_t* ours = kept;
      const std::uint32_t* theirs = other.first;
      while (theirs < other.next && (ours >= right->next || *ours != *theirs)) {
        if (ours < right->next) {
          (*ours < *theirs ? ours : theirs) += unit_blocks_;
          continue;
        }
        if (right->position >= to) break;
        right->limit = std::min(right->position + 256, to);
        run<1>(right);
      }
      if (theirs >= other.next || ours >= right->next) continue;  // They never met.
      if (!keep(*right, kept, ours + 1)) return false;
      right = &other;
      kept = theirs;
    }
    right->limit = to;
    run<1>(right);
    return keep(*right, kept, right->next);
  }

  /// Appends the starts behind `from`: those before `end`, or all that lie before a fault.
  bool keep(Lane& lane, const std::uint32_t* from, const std::uint32_t* end) {
    const bool is_sound = lane.past_fault <= *from;
    if (!is_sound)
      end = std::upper_bound<const std::uint32_t*>(from, lane.next, first_fault(*from));
    memory_.block_starts.insert(memory_.block_starts.end(), from + 1, end);
    return is_sound;
  }

  /// `from` starts a unit, and there is a fault behind it.
  [[nodiscard]] std::size_t first_fault(std::size_t from) const {
    Lane lane{.position = from};
    while (lane.past_fault == 0) {
      const Leap one = slow_leap(transitions_.table[lane.state], lane.position, lane);
      lane.position += one.bits;
      lane.state = transitions_.settled[lane.state] + one.advance;
    }
    return lane.past_fault - 1;
  }

  const Header& header_;
  Scan scan_;
  SkimMemory& memory_;
  const Transitions& transitions_;
  std::size_t unit_blocks_;
};

bool skim_kernel(const Header& header, Scan scan, std::size_t units, SkimMemory& memory,
                 std::vector<std::uint64_t>& checkpoints) {
  fill_tables(header, memory);
  if (!Skimmer(header, scan, memory).find_blocks(units)) return false;

  constexpr int kDcBits = 8;
  std::array<std::array<Symbol, 1 << kDcBits>, 2> short_dc{};
  for (std::size_t i = 0; i < (header.components == 1 ? 1 : 2); ++i) {
    auto out = short_dc[i].begin();
    for (const Symbol symbol : header.codes[i].dc.symbols()) {
      if (symbol.length <= kDcBits) out = std::fill_n(out, 1 << (kDcBits - symbol.length), symbol);
    }
  }
  const std::uint32_t* start = memory.block_starts.data();
  const auto difference = [&](std::size_t codes) {
    const std::uint64_t window = bits_at(scan.data, *start++);
    const Symbol symbol = short_dc[codes][window >> (64 - kDcBits)];
    return (HWY_LIKELY(symbol.length > 0) ? symbol : header.codes[codes].dc.read(window))
        .value(window);
  };
  Checkpoint::Predictors dc{};
  const int luma_blocks = header.luma_blocks();
  for (std::size_t unit = 0; unit < units; ++unit) {
    checkpoints.push_back(Checkpoint(*start, dc).word());
    for (int block = 0; block < luma_blocks; ++block) dc[0] += difference(0);
    if (header.components == 3) {
      dc[1] += difference(1);
      dc[2] += difference(1);
    }
    if ((std::abs(dc[0]) | std::abs(dc[1]) | std::abs(dc[2])) > Checkpoint::kLargestDc)
      return false;
  }
  return true;
}

}  // namespace
}  // namespace ringloader::baseline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::baseline {

HWY_EXPORT(skim_kernel);

bool skim(const Header& header, Scan scan, std::size_t units, SkimMemory& memory,
          std::vector<std::uint64_t>& checkpoints) {
  return HWY_DYNAMIC_DISPATCH(skim_kernel)(header, scan, units, memory, checkpoints);
}

}  // namespace ringloader::baseline
#endif
