#include "image/jpeg/code.h"

#include <algorithm>

namespace ringloader::jpeg {

bool Code::assign(Bytes table, Kind kind) {
  if (table.size() <= ends_.size()) return false;
  const Bytes values = table.subspan(ends_.size());
  count_ = 0;
  int word = 0;
  for (std::size_t length = 1; length <= ends_.size(); ++length, word *= 2) {
    offsets_[length - 1] = static_cast<int>(count_) - word;
    word += table[length - 1];
    if (word >= 1 << length) return false;  // No code word may be all ones.
    ends_[length - 1] = static_cast<std::uint16_t>(word << (16 - length));
    for (int left = table[length - 1]; left > 0; --left, ++count_) {
      const int zeros = values[count_] >> 4;
      const int size = values[count_] & 15;
      if (kind == Kind::dc && zeros != 0) return false;
      const bool ends_block = kind == Kind::ac && size == 0 && zeros != 15;
      symbols_[count_] = {static_cast<std::uint8_t>(length), static_cast<std::uint8_t>(size),
                          static_cast<std::uint8_t>(ends_block ? kBlock : zeros + 1),
                          static_cast<std::uint8_t>(zeros)};
    }
  }
  return true;
}

void QuickCode::assign(const Code& code) {
  code_ = &code;
  auto out = short_.begin();
  for (const Symbol symbol : code.symbols()) {
    if (symbol.length <= kBits) out = std::fill_n(out, 1 << (kBits - symbol.length), symbol);
  }
  std::fill(out, short_.end(), Symbol{});
}

}  // namespace ringloader::jpeg
