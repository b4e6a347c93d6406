#include "image/jpeg/runs.h"

#include <algorithm>
#include <bit>
#include <numeric>

// Nothing here uses Highway's vectors, but its targets bring shifts by a register.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/runs.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

constexpr int kEntries = 1 << Pair::kBits;
constexpr std::size_t kLanes = 4;

/// By state, where the last coefficient that is done belongs. Like libjpeg we put one that lies
/// past the block's end in the last place, which is also where a step puts a zero to be rid of it.
constexpr auto kPlaceByState = [] {
  std::array<std::uint8_t, kStates> places{};
  for (int state = 0; state < static_cast<int>(places.size()); ++state) {
    places[state] = kPlaces[std::clamp(state % kStateStride - 1, 0, kBlock - 1)];
  }
  return places;
}();

HWY_INLINE Pair single(Symbol symbol, bool is_negative) {
  const int mask = (1 << symbol.size) - 1;
  return {.bits = static_cast<std::uint8_t>(symbol.bits()),
          .advance = symbol.advance,
          .mask = static_cast<std::uint16_t>(mask),
          .bias = static_cast<std::int16_t>(is_negative ? -mask : 0)};
}

/// Fills a table that is looked up by `bits` bits, which have to hold the value's sign.
void fill_singles(const Code& code, int bits, Pair* out) {
  constexpr Pair kTooLong{.first_advance = kBlock};
  Pair* const end = out + (1 << bits);
  for (const Symbol symbol : code.symbols()) {
    if (symbol.length > bits) break;
    const int count = 1 << (bits - symbol.length);
    if (count == 1) {
      *out++ = symbol.size == 0 ? single(symbol, false) : kTooLong;
    } else {
      out = std::fill_n(out, count / 2, single(symbol, true));
      out = std::fill_n(out, count / 2, single(symbol, false));
    }
  }
  std::fill(out, end, kTooLong);
}

/// The singles for n bits of AC start at `ac[1 << n]`.
void fill_pairs(const Code& code, const Pair* ac, Pair* HWY_RESTRICT out) {
  fill_singles(code, Pair::kBits, out);
  for (const Symbol symbol : code.symbols()) {
    if (symbol.length >= Pair::kBits) break;
    const int left = Pair::kBits - symbol.bits();
    const bool can_pair = left > 0 && symbol.advance != kBlock && symbol.size < 8;
    for (int raw = 0; can_pair && raw < 1 << symbol.size; ++raw) {
      const int value = 2 * raw >> symbol.size != 0 ? raw : raw + 1 - (1 << symbol.size);
      // Bytes add up without a carry, and this takes kAlone out of the second.
      const auto first = std::bit_cast<std::uint64_t>(Pair{static_cast<std::uint8_t>(symbol.bits()),
                                                           symbol.advance, symbol.advance,
                                                           static_cast<std::int8_t>(value)}) -
                         std::bit_cast<std::uint64_t>(Pair{});
      Pair* const entries = out + (raw << left);
      for (int i = 0; i < 1 << left; ++i) {
        const auto second = std::bit_cast<std::uint64_t>(ac[(1 << left) + i]);
        const auto alone = std::bit_cast<std::uint64_t>(entries[i]);
        entries[i] = std::bit_cast<Pair>((second & 0xFF) != 0 ? first + second : alone);
      }
    }
    out += 1 << (Pair::kBits - symbol.length);
  }
}

void fill_states(const Header& header, RunMemory& memory) {
  const auto dc_table = [&](int block) {
    return &memory.pairs[block < header.luma_blocks() ? 0 : 2 * kEntries];
  };
  for (int block = 0; block < header.unit_blocks(); ++block) {
    const int first = block * kStateStride;
    const int next = (block + 1) % header.unit_blocks();
    std::iota(&memory.settled[first], &memory.settled[first + kBlock],
              static_cast<std::uint16_t>(first));
    std::fill_n(&memory.settled[first + kBlock], kBlock, next * kStateStride);
    memory.table[first] = dc_table(block);
    std::fill_n(&memory.table[first + 1], kBlock - 1, dc_table(block) + kEntries);
    std::fill_n(&memory.table[first + kBlock], kBlock, dc_table(next));
  }
}

void fill_tables(const Header& header, RunMemory& memory) {
  memory.header = &header;
  fill_states(header, memory);
  memory.places = kPlaceByState;
  Pair* const singles = memory.singles.data();
  for (std::size_t table = 0; table < (header.components == 1 ? 2 : kTables); table += 2) {
    const Codes& codes = header.codes[table / 2];
    for (int bits = 1; bits < Pair::kBits; ++bits) {
      fill_singles(codes.ac, bits, singles + (1 << bits));
    }
    fill_pairs(codes.dc, singles, &memory.pairs[table * kEntries]);
    fill_pairs(codes.ac, singles, &memory.pairs[(table + 1) * kEntries]);
  }
}

struct Lane {
  std::size_t position = 0;
  std::size_t state = 0;
  std::int16_t* block = nullptr;
  std::int16_t* end = nullptr;  ///< Of the run, or of the restart interval if that comes first.
  std::int16_t* begin = nullptr;
  Checkpoint start{0};  ///< At `begin`.
  std::int16_t* first = nullptr;
  std::size_t run = 0;
};

HWY_NOINLINE const Pair* slow_pair(RunMemory& memory, const Pair* table, std::uint64_t window) {
  const Symbol symbol =
      code_of(*memory.header, (table - memory.pairs.data()) / kEntries).read(window);
  // A lane takes up to one step past its run, where there may be only padding.
  memory.slow = symbol.length == 0 ? Pair{.bits = 1, .advance = kBlock}
                                   : single(symbol, window << symbol.length >> 63 == 0);
  return &memory.slow;
}

/// Takes turns until one of them is at the end of its run or past that of the scan.
template <std::size_t kCount>
HWY_NOINLINE Lane& take_turns(Scan scan, RunMemory& memory, Lane* lanes) {
  while (true) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kCount; ++i) {
      Lane& lane = lanes[i];
      std::size_t position = lane.position;
      std::size_t state = lane.state;
      std::int16_t* block = lane.block;
      if (HWY_UNLIKELY(block >= lane.end || position > scan.bits)) return lane;
      std::uint64_t window = bits_at(scan.data, position);
#pragma GCC unroll 2
      for (int step = 0; step < 2; ++step) {  // A quick step takes 24 bits at most.
        const Pair* const table = memory.table[state];
        const Pair* pair = &table[window >> (64 - Pair::kBits)];
        state = memory.settled[state];
        std::size_t middle = state + pair->first_advance;
        if (HWY_UNLIKELY(middle & kBlock)) {
          window = bits_at(scan.data, position);
          pair = slow_pair(memory, table, window);
          middle = state + Pair::kAlone;
        }
        const int bits = pair->bits;
        window = std::rotl(window, bits);
        position += bits;
        state += pair->advance;
        const auto last = static_cast<std::int16_t>((window & pair->mask) + pair->bias);
        block[memory.places[middle]] = pair->first_value;  // NOLINT(*-signed-char-misuse)
        block[memory.places[state]] = last;
        block += state & kBlock;
      }
      lane.position = position;
      lane.state = state;
      lane.block = block;
    }
  }
}

/// The scan holds each DC coefficient as its difference from the one before.
void add_up_dc(const Header& header, Checkpoint start, std::int16_t* block, std::int16_t* end) {
  std::array<std::int16_t, 3> dc{};
  for (int i = 0; i < 3; ++i) dc[i] = static_cast<std::int16_t>(start.dc(i));
  const auto add = [&](std::int16_t& sum) {
    *block = sum = static_cast<std::int16_t>(sum + *block);
    block += kBlock;
  };
  const int luma_blocks = header.luma_blocks();
  const int chroma_blocks = header.components == 1 ? 0 : header.chroma_blocks();
  while (block < end) {
    for (int i = 0; i < luma_blocks; ++i) add(dc[0]);
    for (int i = 0; i < chroma_blocks; ++i) add(dc[1]);
    for (int i = 0; i < chroma_blocks; ++i) add(dc[2]);
  }
}

bool runs_kernel(const Header& header, Scan scan, std::span<const BlockRun> runs, int units,
                 RunMemory& memory, const RunSink& sink) {
  fill_tables(header, memory);
  const std::size_t unit = std::size_t{kBlock} * header.unit_blocks();
  const std::size_t room =
      unit * (std::ranges::max(runs, {}, &BlockRun::skipped).skipped + units + 1);
  auto* const coefficients = memory.coefficients.reset<std::int16_t>(kLanes * room);
  const std::size_t interval = header.restart_interval;
  const auto length_of = [&](std::size_t run) {
    return static_cast<std::size_t>(runs[run].skipped) + units;
  };
  const auto go_on = [&](std::size_t run, std::int16_t* first, std::size_t done, Checkpoint from) {
    std::size_t end = length_of(run);
    if (interval > 0) end = std::min(end, done + interval - (runs[run].unit + done) % interval);
    std::int16_t* const begin = first + unit * done;
    return Lane{from.position(), 0, begin, first + unit * end, begin, from, first, run};
  };
  const auto start = [&](std::size_t run, std::int16_t* first) {
    std::fill_n(first, unit * (length_of(run) + 1), 0);
    return go_on(run, first, 0, runs[run].start);
  };

  std::array<Lane, kLanes> lanes;
  std::size_t busy = std::min(kLanes, runs.size());
  for (std::size_t i = 0; i < busy; ++i) lanes[i] = start(i, coefficients + i * room);
  constexpr std::array kByCount{&take_turns<1>, &take_turns<2>, &take_turns<3>, &take_turns<4>};
  for (std::size_t next = busy; busy > 0;) {
    Lane& lane = kByCount[busy - 1](scan, memory, lanes.data());
    if (lane.block < lane.end) return false;
    add_up_dc(header, lane.start, lane.begin, lane.end);
    std::fill_n(lane.end, kBlock, 0);  // The step past the run may have written there.
    if (const std::size_t done = (lane.end - lane.first) / unit; done < length_of(lane.run)) {
      const std::size_t number = (runs[lane.run].unit + done) / interval;
      if (number + 1 >= scan.intervals.size()) return false;
      lane = go_on(lane.run, lane.first, done, Checkpoint(scan.intervals[number], {}));
      continue;
    }
    sink(lane.run, lane.end - unit * units);
    lane = next < runs.size() ? start(next++, lane.first) : lanes[--busy];
  }
  return true;
}

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(runs_kernel);

bool decode_runs(const Header& header, Scan scan, std::span<const BlockRun> runs, int units,
                 RunMemory& memory, const RunSink& sink) {
  return HWY_DYNAMIC_DISPATCH(runs_kernel)(header, scan, runs, units, memory, sink);
}

}  // namespace ringloader::jpeg
#endif
