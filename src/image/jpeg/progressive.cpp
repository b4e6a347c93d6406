#include "image/jpeg/progressive.h"

#include <algorithm>
#include <bit>

// Nothing here uses Highway's vectors, but its targets bring instructions for bits.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/progressive.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

/// The end of a scan is looked for once in each block, or unit.
constexpr std::size_t kSlack = 512;

class BitReader {
 public:
  HWY_INLINE BitReader(Scan scan, std::size_t position)
      : data_(scan.data), next_(scan.data + position / 8), end_(scan.data + scan.bits / 8 + 8) {
    refill();
    skip(position % 8);
  }

  /// Afterwards 56 bits may be used.
  HWY_INLINE void refill() {
    window_ |= bits_at(next_, 0) >> count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
  }
  HWY_INLINE void skip(std::size_t bits) {
    window_ <<= bits;
    count_ -= bits;
  }
  HWY_INLINE std::uint64_t take(std::size_t bits) {
    const std::uint64_t value = window_ >> 1 >> (63 - bits);
    skip(bits);
    return value;
  }
  /// Up to 63 bits, after no more than 24 since the last refill.
  HWY_INLINE std::uint64_t take_many(std::size_t bits) {
    if (HWY_LIKELY(bits <= 32)) return take(bits);
    const std::uint64_t high = take(32);
    refill();
    return high << (bits - 32) | take(bits - 32);
  }
  [[nodiscard]] HWY_INLINE std::uint64_t window() const { return window_; }
  [[nodiscard]] HWY_INLINE std::size_t position() const { return (next_ - data_) * 8 - count_; }
  [[nodiscard]] HWY_INLINE bool is_lost() const { return next_ > end_; }

 private:
  const std::uint8_t* data_;
  const std::uint8_t* next_;
  const std::uint8_t* end_;
  std::uint64_t window_ = 0;
  std::size_t count_ = 0;
};

/// The blocks of one component that lie side by side in a row of units.
struct Line {
  std::uint64_t* not_zero = nullptr;  ///< A bit for each coefficient, in the file's order.
  std::int16_t* first = nullptr;      ///< The first block that is wanted.
  std::ptrdiff_t unit = 0;
  int log_width = 0;  ///< Of its blocks in a unit.
  Range wanted;

  [[nodiscard]] HWY_INLINE std::int16_t* block(int x) const {
    const std::ptrdiff_t i = x - wanted.begin;
    return first + (i >> log_width) * unit + (i & ((1 << log_width) - 1)) * kBlock;
  }
};

/// Where a scan of AC coefficients stands.
struct Bands {
  BitReader bits;
  int empty_blocks;  ///< How many of the next blocks get no new coefficient.
};

template <bool kStores>
HWY_INLINE bool read_first_bits(const Pass& pass, const QuickCode& code, const Line& line,
                                Range blocks, Bands& state) {
  auto [bits, empty_blocks] = state;
  const auto [begin, end] = pass.band;
  const int shift = pass.shift;
  for (int x = blocks.begin;; ++x) {
    const int passed = std::min(empty_blocks, blocks.end - x);
    empty_blocks -= passed;
    x += passed;
    if (x == blocks.end) break;
    if (bits.is_lost()) return false;
    std::int16_t* const block = kStores ? line.block(x) : nullptr;
    std::uint64_t found = 0;
    for (int k = begin; k < end; ++k) {
      bits.refill();
      const Symbol symbol = code.read(bits.window());
      if (symbol.advance == kBlock) {
        bits.skip(symbol.length);
        empty_blocks = (1 << symbol.zeros) + static_cast<int>(bits.take(symbol.zeros)) - 1;
        break;
      }
      k += symbol.zeros;
      if (HWY_UNLIKELY(k >= end || symbol.length == 0 || symbol.size + shift > 14)) return false;
      if (kStores) {
        block[kPlaces[k]] = static_cast<std::int16_t>(symbol.value(bits.window()) * (1 << shift));
      }
      found |= std::uint64_t{symbol.size > 0} << k;
      bits.skip(symbol.bits());
    }
    line.not_zero[x] |= found;
  }
  state = {bits, empty_blocks};
  return true;
}

/// For each byte, the numbers of its set bits, a byte each.
constexpr auto kSetBits = [] {
  std::array<std::uint64_t, 256> all{};
  for (std::size_t byte = 0; byte < all.size(); ++byte) {
    for (int bit = 7; bit >= 0; --bit) {
      if ((byte >> bit & 1) != 0) all[byte] = all[byte] << 8 | bit;
    }
  }
  return all;
}();

/// `out` has room for 8 more. Returns how many there are.
HWY_INLINE int list_set_bits(std::uint64_t mask, std::uint8_t* out) {
  int count = 0;
#pragma GCC unroll 8
  for (std::uint64_t i = 0; i < 8; ++i) {
    const std::uint64_t byte = mask >> 8 * i & 0xFF;
    const std::uint64_t numbers = kSetBits[byte] + i * 0x0808080808080808;
    std::memcpy(out + count, &numbers, sizeof numbers);
    count += std::popcount(byte);
  }
  return count;
}

/// A new coefficient is placed by counting only the zeros. Each coefficient that is passed on the
/// way, and is not zero, gets one more bit.
template <bool kStores>
HWY_INLINE bool read_next_bits(const Pass& pass, const QuickCode& code, const Line& line,
                               Range blocks, Bands& state) {
  auto [bits, empty_blocks] = state;
  const auto [begin, end] = pass.band;
  const std::uint64_t band = ~std::uint64_t{0} >> (kBlock - end) >> begin << begin;
  const int one = 1 << pass.shift;
  std::array<std::uint8_t, kBlock + 8> zeros;  // NOLINT(*-member-init)
  for (int x = blocks.begin; x < blocks.end; ++x) {
    if (bits.is_lost()) return false;
    std::int16_t* const block = kStores ? line.block(x) : nullptr;
    std::uint64_t earlier = line.not_zero[x] & band;
    std::uint64_t corrections = 0;
    int k = begin;
    if (empty_blocks == 0) {
      const int count = list_set_bits(~earlier & band, zeros.data());
      std::uint64_t found = 0;
      for (int zero = 0; k < end; ++zero) {
        bits.refill();
        const Symbol symbol = code.read(bits.window());
        if (symbol.advance == kBlock) {
          bits.skip(symbol.length);
          empty_blocks = (1 << symbol.zeros) + static_cast<int>(bits.take(symbol.zeros));
          break;
        }
        zero += symbol.zeros;
        if (HWY_UNLIKELY(zero >= count || symbol.length == 0 || symbol.size > 1)) return false;
        const int at = zeros[zero];
        const int passed = at - k - symbol.zeros;
        if (kStores) {
          const auto is_positive = static_cast<int>(bits.window() << symbol.length >> 63);
          block[kPlaces[at]] = static_cast<std::int16_t>((2 * is_positive - 1) * one * symbol.size);
        }
        bits.skip(symbol.bits());
        corrections = corrections << passed | bits.take_many(passed);
        found |= std::uint64_t{symbol.size} << at;
        k = at + 1;
      }
      line.not_zero[x] |= found;
    }
    if (empty_blocks > 0) {
      --empty_blocks;
      bits.refill();
      const int passed = std::popcount(earlier >> k);
      corrections = corrections << passed | bits.take_many(passed);
    }
    if (!kStores) continue;
    corrections = corrections << 1 << (63 - std::popcount(earlier));
    for (; corrections != 0; corrections <<= 1, earlier &= earlier - 1) {
      std::int16_t& value = block[kPlaces[std::countr_zero(earlier)]];
      const int step = static_cast<int>(static_cast<std::int64_t>(corrections) >> 63) & one;
      value = static_cast<std::int16_t>(value + (step ^ value >> 15) - (value >> 15));
    }
  }
  state = {bits, empty_blocks};
  return true;
}

template <bool kStores>
HWY_NOINLINE bool read_bands(const Pass& pass, const QuickCode& code, const Line& line,
                             Range blocks, Bands& state) {
  return pass.refines ? read_next_bits<kStores>(pass, code, line, blocks, state)
                      : read_first_bits<kStores>(pass, code, line, blocks, state);
}

using Reader = ProgressiveMemory::Reader;

/// Reads the first `count` blocks of a line.
bool read_ac(const Pass& pass, const Line& line, int count, Reader& reader) {
  const auto empty_blocks =
      static_cast<std::uint16_t>(reader.checkpoint >> Checkpoint::kPositionBits);
  Bands state{{reader.scan, Checkpoint(reader.checkpoint).position()}, empty_blocks};
  const Range wanted{std::min(line.wanted.begin, count), std::min(line.wanted.end, count)};
  const QuickCode& code = reader.codes[0];
  const bool is_sound = read_bands<false>(pass, code, line, {0, wanted.begin}, state) &&
                        read_bands<true>(pass, code, line, wanted, state) &&
                        read_bands<false>(pass, code, line, {wanted.end, count}, state);
  reader.checkpoint = state.bits.position() | static_cast<std::uint64_t>(state.empty_blocks)
                                                  << Checkpoint::kPositionBits;
  return is_sound && state.bits.position() <= reader.scan.bits;
}

/// One of the blocks that a scan of DC coefficients goes through again and again.
struct Turn {
  int component = 0;  ///< Counted within the scan.
  Line line;
  int log_width = 0;  ///< Of the line's blocks in one round.
  int column = 0;
};

bool read_dc(const Pass& pass, std::span<const Turn> turns, int rounds, Reader& reader) {
  const Checkpoint start(reader.checkpoint);
  BitReader bits(reader.scan, start.position());
  Checkpoint::Predictors dc{start.dc(0), start.dc(1), start.dc(2)};
  const int one = 1 << pass.shift;
  for (int round = 0; round < rounds; ++round) {
    for (const Turn& turn : turns) {
      bits.refill();
      int value = 0;
      if (pass.refines) {
        value = static_cast<int>(bits.take(1));
      } else {
        const Symbol symbol = reader.codes[turn.component].read(bits.window());
        if (HWY_UNLIKELY(symbol.length == 0)) return false;
        value = dc[turn.component] += symbol.value(bits.window());
        bits.skip(symbol.bits());
      }
      const int x = (round << turn.log_width) + turn.column;
      if (x >= turn.line.wanted.begin && x < turn.line.wanted.end) {
        std::int16_t& coefficient = *turn.line.block(x);
        coefficient = static_cast<std::int16_t>(coefficient | value * one);
      }
    }
    if (bits.is_lost() || !Checkpoint::can_hold(dc)) return false;
  }
  reader.checkpoint = Checkpoint(bits.position(), dc).word();
  return bits.position() <= reader.scan.bits;
}

class RowDecoder {
 public:
  RowDecoder(const Header& header, const ProgressiveRequest& request, ProgressiveMemory& memory)
      : header_(header),
        request_(request),
        memory_(memory),
        unit_(std::ptrdiff_t{kBlock} * header.unit_blocks()),
        coefficient_count_(unit_ * request.units.columns.length()),
        coefficients_(memory.coefficients.reset<std::int16_t>(coefficient_count_)),
        row_lines_(count_lines(header) / header.units().height) {}

  /// Null if the row is damaged.
  const std::int16_t* decode(int row, bool is_wanted) {
    wanted_ = is_wanted ? request_.units.columns : Range{};
    if (is_wanted) std::fill_n(coefficients_, coefficient_count_, 0);
    memory_.not_zero.assign(std::size_t{1} * header_.units().width * header_.unit_blocks(), 0);
    std::size_t line = row * row_lines_;
    for (std::size_t i = 0; i < header_.passes.size(); ++i) {
      const Pass& pass = header_.passes[i];
      Reader& reader = memory_.readers[i];
      for (int y = 0; y < lines_in_a_row(header_, pass); ++y, ++line) {
        if (!request_.index.empty()) reader.checkpoint = request_.index[line];
        if (request_.new_index != nullptr) request_.new_index->push_back(reader.checkpoint);
        if (Checkpoint(reader.checkpoint).position() > reader.scan.bits ||
            !(pass.count > 1 ? read_units(pass, reader) : read_blocks(pass, row, y, reader))) {
          return nullptr;
        }
      }
    }
    return coefficients_;
  }

 private:
  [[nodiscard]] Line line_of(int component, int y) const {
    const int width = header_.sampling_of(component).width;
    const std::ptrdiff_t block = header_.first_block_of(component) + y * width;
    return {&memory_.not_zero[block * header_.units().width], coefficients_ + block * kBlock, unit_,
            width / 2, Range{wanted_.begin * width, wanted_.end * width}};
  }

  /// With an index, nothing depends on what lies to the right of the region.
  [[nodiscard]] int units_to_read() const {
    return request_.index.empty() ? header_.units().width : wanted_.end;
  }

  bool read_units(const Pass& pass, Reader& reader) const {
    std::array<Turn, kMostUnitBlocks> turns;
    std::size_t count = 0;
    for (int i = 0; i < pass.count; ++i) {
      const Size sampling = header_.sampling_of(pass.components[i]);
      for (int block = 0; block < sampling.area(); ++block) {
        const Line line = line_of(pass.components[i], block / sampling.width);
        turns[count++] = {i, line, line.log_width, block % sampling.width};
      }
    }
    return read_dc(pass, std::span(turns).first(count), units_to_read(), reader);
  }

  /// A scan of one component leaves out the blocks that only fill a unit up.
  bool read_blocks(const Pass& pass, int row, int y, Reader& reader) const {
    const int component = pass.components[0];
    const Size sampling = header_.sampling_of(component);
    const Size blocks = (component == 0 ? header_.size : header_.chroma_size()).in_tiles_of({8, 8});
    if (row * sampling.height + y >= blocks.height) return true;
    const int count = std::min(blocks.width, units_to_read() * sampling.width);
    const Turn turn{.line = line_of(component, y)};
    return pass.band.begin == 0 ? read_dc(pass, {&turn, 1}, count, reader)
                                : read_ac(pass, turn.line, count, reader);
  }

  const Header& header_;
  const ProgressiveRequest& request_;
  ProgressiveMemory& memory_;
  std::ptrdiff_t unit_;
  std::size_t coefficient_count_;
  std::int16_t* coefficients_;
  std::size_t row_lines_;
  Range wanted_;
};

bool progressive_kernel(const Header& header, const ProgressiveRequest& request,
                        ProgressiveMemory& memory, const RunSink& sink) {
  std::uint8_t* out = memory.scans.reset(header.scan.size() + kSlack);
  memory.readers.resize(header.passes.size());
  for (std::size_t i = 0; i < header.passes.size(); ++i) {
    const Pass& pass = header.passes[i];
    Reader& reader = memory.readers[i];
    for (int code = 0; code < pass.count; ++code) reader.codes[code].assign(pass.codes[code]);
    reader.scan = {out, memory.unstuff(pass.data, {.intervals = 1}, out).bits};
    reader.checkpoint = 0;
    out += reader.scan.bits / 8;
  }
  std::fill_n(out, kSlack, 0);

  RowDecoder decoder(header, request, memory);
  const Range wanted = request.units.rows;
  const int end = request.new_index != nullptr ? header.units().height : wanted.end;
  for (int row = request.index.empty() ? 0 : wanted.begin; row < end; ++row) {
    const bool is_wanted = row >= wanted.begin && row < wanted.end;
    const std::int16_t* const blocks = decoder.decode(row, is_wanted);
    if (blocks == nullptr) return false;
    if (is_wanted) sink(row - wanted.begin, blocks);
  }
  return true;
}

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(progressive_kernel);

std::size_t count_lines(const Header& header) {
  std::size_t lines = 0;
  for (const Pass& pass : header.passes) lines += lines_in_a_row(header, pass);
  return lines * header.units().height;
}

bool decode_progressive(const Header& header, const ProgressiveRequest& request,
                        ProgressiveMemory& memory, const RunSink& sink) {
  return HWY_DYNAMIC_DISPATCH(progressive_kernel)(header, request, memory, sink);
}

}  // namespace ringloader::jpeg
#endif
