#include "image/jpeg/skim.h"

#include <algorithm>
#include <numeric>
#include <utility>

// Nothing here uses Highway's vectors, but its targets bring shifts by a register.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/skim.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

constexpr int kEntries = 1 << Leap::kBits;
constexpr std::size_t kLanes = 4;
constexpr std::size_t kLeastLaneBits = 4096;        // Falling into step takes about as many.
constexpr std::size_t kMostLaneBits = 1 << 19;      // Bounds the lanes' memory.
constexpr std::size_t kMostIntervalBits = 1 << 22;  // Likewise.

/// Three steps use one load of 57 bits, and the last of them only looks at some.
constexpr int kSteps = 3;
constexpr int kMostLeapBits = (57 - Leap::kBits) / (kSteps - 1);

HWY_INLINE Leap joined(Leap first, Leap rest) {
  const auto bits = static_cast<std::uint8_t>(first.bits + rest.bits);
  const std::uint8_t mark = rest.advance >= Leap::kThenEnds ? Leap::kThenEnds : 0;
  const auto passed = static_cast<std::uint8_t>(first.advance + rest.advance - mark);
  const bool holds = rest.bits > 0 && bits <= kMostLeapBits && passed < kBlock;
  return {holds ? bits : first.bits,
          holds ? static_cast<std::uint8_t>(passed + mark) : first.advance};
}

/// Fills a table that is looked up by `bits` bits. The one for n bits of AC starts at `ac[1 << n]`.
void fill_leaps(const Code& code, int bits, const Leap* ac, Leap* HWY_RESTRICT out) {
  Leap* const end = out + (1 << bits);
  for (const Symbol symbol : code.symbols()) {
    if (symbol.length > bits) break;
    const Leap alone{static_cast<std::uint8_t>(symbol.bits()),
                     symbol.advance == kBlock ? Leap::kThenEnds : symbol.advance};
    const int left = bits - symbol.bits();
    const int count = 1 << (bits - symbol.length);
    if (left <= 0 || symbol.advance == kBlock) {
      out = std::fill_n(out, count, alone.bits <= kMostLeapBits ? alone : Leap{});
      continue;
    }
    const int period = 1 << left;
    for (int i = 0; i < period; ++i) out[i] = joined(alone, ac[period + i]);
    for (int done = period; done < count; done *= 2) std::copy_n(out, done, out + done);
    out += count;
  }
  std::fill(out, end, Leap{});
}

void fill_states(const Header& header, SkimMemory& memory) {
  const auto dc_table = [&](int block) {
    return &memory.leaps[block < header.luma_blocks() ? 0 : 2 * kEntries];
  };
  for (int block = 0; block < header.unit_blocks(); ++block) {
    const int first = block * kStateStride;
    const int next = (block + 1) % header.unit_blocks();
    std::iota(&memory.settled[first], &memory.settled[first + kBlock],
              static_cast<std::uint16_t>(first));
    memory.table[first] = dc_table(block);
    std::fill_n(&memory.table[first + 1], kBlock - 1, dc_table(block) + kEntries);
    for (const auto [end, count] : {std::pair<int, int>(kBlock, 1), {Leap::kThenEnds, kBlock}}) {
      std::fill_n(&memory.table[first + end], count, dc_table(next));
      std::fill_n(&memory.settled[first + end], count, next * kStateStride);
      std::fill_n(&memory.has_ended[first + end], count, 1);
    }
  }
}

void fill_tables(const Header& header, SkimMemory& memory) {
  fill_states(header, memory);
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
  std::size_t first_fault = std::numeric_limits<std::size_t>::max();
  std::size_t interval = 0;
};

class Skimmer {
 public:
  Skimmer(const Header& header, Scan scan, SkimMemory& memory)
      : header_(header), scan_(scan), memory_(memory), unit_blocks_(header.unit_blocks()) {}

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

  /// Fills `block_starts` for the units from `first`, which begins a restart interval, up to `end`.
  bool find_blocks_in_intervals(std::size_t first, std::size_t end) {
    const std::size_t units = header_.restart_interval;
    const std::size_t behind = (end - 1) / units + 1;
    if (behind >= scan_.intervals.size()) return false;
    std::size_t next = first / units;
    std::size_t longest = 0;
    for (std::size_t i = next; i < behind; ++i) {
      longest = std::max<std::size_t>(longest, scan_.intervals[i + 1] - scan_.intervals[i]);
    }
    if (longest > kMostIntervalBits) return false;
    const std::size_t room = longest / 2 + 64;
    auto* const records = memory_.lanes.reset<std::uint32_t>(kLanes * room);
    const auto start = [&](std::size_t interval, std::uint32_t* starts) {
      *starts = scan_.intervals[interval];
      return Lane{.position = *starts,
                  .next = starts + 1,
                  .first = starts,
                  .limit = scan_.intervals[interval + 1],
                  .interval = interval};
    };
    memory_.block_starts.resize((end - first) * unit_blocks_);

    std::array<Lane, kLanes> lanes;
    std::size_t busy = std::min(kLanes, behind - next);
    for (std::size_t i = 0; i < busy; ++i) lanes[i] = start(next++, records + i * room);
    constexpr std::array kByCount{&Skimmer::run<1>, &Skimmer::run<2>, &Skimmer::run<3>,
                                  &Skimmer::run<4>};
    while (busy > 0) {
      Lane& lane = (this->*kByCount[busy - 1])(lanes.data());
      const std::size_t unit = lane.interval * units;
      const std::size_t blocks = std::min(units, end - unit) * unit_blocks_;
      if (std::cmp_less_equal(lane.next - lane.first, blocks) ||
          lane.first[blocks] > std::min(lane.limit, lane.first_fault)) {
        return false;
      }
      std::copy_n(lane.first, blocks, &memory_.block_starts[(unit - first) * unit_blocks_]);
      lane = next < behind ? start(next++, lane.first) : lanes[--busy];
    }
    return true;
  }

 private:
  /// One symbol. A fault is noted and stepped over, as the lane may only be out of step.
  HWY_NOINLINE Leap slow_leap(std::size_t state, std::size_t position, Lane& lane) const {
    const Code& code = code_of(header_, (memory_.table[state] - memory_.leaps.data()) / kEntries);
    const Symbol symbol = code.read(bits_at(scan_.data, position));
    const int left = kBlock - memory_.settled[state] % kStateStride;
    if (symbol.length > 0) {
      return {static_cast<std::uint8_t>(symbol.bits()),
              static_cast<std::uint8_t>(std::min<int>(symbol.advance, left))};
    }
    lane.past_fault = position + 1;
    lane.first_fault = std::min(lane.first_fault, position);
    return {1, 0};
  }

  /// Takes turns until one of them is at its limit.
  template <std::size_t kCount>
  HWY_NOINLINE Lane& run(Lane* lanes) const {
    const SkimMemory& memory = memory_;
    const std::uint8_t* const data = scan_.data;
    while (true) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kCount; ++i) {
        Lane& lane = lanes[i];
        std::size_t position = lane.position;
        std::size_t state = lane.state;
        std::uint32_t* next = lane.next;
        if (HWY_UNLIKELY(position >= lane.limit)) return lane;
        std::uint64_t window = bits_at(data, position);
        const Leap* table = memory.table[state];
#pragma GCC unroll 4
        for (int step = 0; step < kSteps; ++step) {
          const Leap& leap = table[window >> (64 - Leap::kBits)];
          const std::size_t bits = leap.bits;
          const std::size_t before = memory.settled[state];
          state = before + leap.advance;
          table = memory.table[state];
          if (HWY_UNLIKELY(table == nullptr)) {
            const Leap one = slow_leap(before, position, lane);
            position += one.bits;
            state = before + one.advance;
            table = memory.table[state];
            window = bits_at(data, position);
          } else {
            window <<= bits;
            position += bits;
          }
          *next = static_cast<std::uint32_t>(position);
          next += memory.has_ended[state];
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
      const Leap one = slow_leap(lane.state, lane.position, lane);
      lane.position += one.bits;
      lane.state = memory_.settled[lane.state] + one.advance;
    }
    return lane.past_fault - 1;
  }

  const Header& header_;
  Scan scan_;
  SkimMemory& memory_;
  std::size_t unit_blocks_;
};

bool skim_kernel(const Header& header, Scan scan, std::size_t first, std::size_t end,
                 SkimMemory& memory, std::vector<std::uint64_t>& checkpoints) {
  fill_tables(header, memory);
  const std::size_t interval = header.restart_interval;
  Skimmer skimmer(header, scan, memory);
  if (interval > 0 ? !skimmer.find_blocks_in_intervals(first, end) : !skimmer.find_blocks(end)) {
    return false;
  }

  const int luma_blocks = header.luma_blocks();
  const int chroma_blocks = header.components == 1 ? 0 : header.chroma_blocks();
  memory.dc[0].assign(header.codes[0].dc);
  if (chroma_blocks > 0) memory.dc[1].assign(header.codes[1].dc);
  const std::uint32_t* start = memory.block_starts.data();
  const auto difference = [&](std::size_t codes) {
    const std::uint64_t window = bits_at(scan.data, *start++);
    return memory.dc[codes].read(window).value(window);
  };
  Checkpoint::Predictors dc{};
  for (std::size_t unit = first, restart = first; unit < end; ++unit) {
    if (unit == restart) {
      dc = {};
      restart += interval;
    }
    checkpoints.push_back(Checkpoint(*start, dc).word());
    for (int block = 0; block < luma_blocks; ++block) dc[0] += difference(0);
    for (int block = 0; block < chroma_blocks; ++block) dc[1] += difference(1);
    for (int block = 0; block < chroma_blocks; ++block) dc[2] += difference(1);
    if (!Checkpoint::can_hold(dc)) return false;
  }
  return true;
}

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(skim_kernel);

bool skim(const Header& header, Scan scan, std::size_t first, std::size_t end, SkimMemory& memory,
          std::vector<std::uint64_t>& checkpoints) {
  return HWY_DYNAMIC_DISPATCH(skim_kernel)(header, scan, first, end, memory, checkpoints);
}

}  // namespace ringloader::jpeg
#endif
