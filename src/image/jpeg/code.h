// A Huffman code of a JPEG file, and the slow but general way to read one symbol of it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "image/decode.h"

namespace ringloader::jpeg {

/// The bits from `position` on, first bit highest. At least 57 are valid.
inline std::uint64_t bits_at(const std::uint8_t* data, std::size_t position) {
  std::uint64_t word = 0;
  std::memcpy(&word, data + position / 8, sizeof word);
  return __builtin_bswap64(word) << position % 8;
}

constexpr int kBlock = 64;  ///< Coefficients.

/// A code word, which `size` bits of a coefficient follow.
struct alignas(4) Symbol {
  std::uint8_t length = 0;  ///< Of the code word. 0 if there is none.
  std::uint8_t size = 0;
  std::uint8_t advance = 0;  ///< The coefficients that it accounts for; kBlock for all the rest.
  std::uint8_t zeros = 0;    ///< The upper half of its byte, as it stands in the file.

  [[nodiscard]] int bits() const { return length + size; }

  /// `window` starts with the code word.
  [[nodiscard]] int value(std::uint64_t window) const {
    const std::uint64_t rest = window << length;
    const auto magnitude = static_cast<int>(rest >> 1 >> (63 - size));
    const auto is_negative = static_cast<int>(~rest >> 63);
    return magnitude - (-is_negative & ((1 << size) - 1));
  }
};

class Code {
 public:
  enum class Kind : std::uint8_t { dc, ac };

  /// `table` is as in a DHT segment: 16 counts, then the symbols. False if it is not a valid code.
  bool assign(Bytes table, Kind kind);

  /// Shortest first. Each one's code word is the one before it plus one, padded with zeros.
  [[nodiscard]] std::span<const Symbol> symbols() const { return {symbols_.data(), count_}; }

  /// The symbol that `window` starts with.
  [[nodiscard]] Symbol read(std::uint64_t window) const {
    const auto word = static_cast<std::uint16_t>(window >> 48);
    std::uint16_t shorter = 0;
    for (const std::uint16_t end : ends_) shorter += word >= end ? 1 : 0;
    return shorter == ends_.size() ? Symbol{}
                                   : symbols_[(word >> (15 - shorter)) + offsets_[shorter]];
  }

 private:
  std::array<std::uint16_t, 16> ends_{};  ///< By length: the first 16 bits past its code words.
  std::array<int, 16> offsets_{};         ///< By length: from a code word to its symbol.
  std::array<Symbol, 256> symbols_{};
  std::size_t count_ = 0;
};

/// A code with a table for its short code words.
class QuickCode {
 public:
  /// `code` has to outlive it.
  void assign(const Code& code);

  [[nodiscard]] Symbol read(std::uint64_t window) const {
    const Symbol symbol = short_[window >> (64 - kBits)];
    if (symbol.length > 0) [[likely]] {
      return symbol;
    }
    return code_->read(window);
  }

 private:
  static constexpr int kBits = 9;
  std::array<Symbol, 1 << kBits> short_{};
  const Code* code_ = nullptr;
};

/// Those of luma, or of both chroma components.
struct Codes {
  Code dc;
  Code ac;
};

}  // namespace ringloader::jpeg
