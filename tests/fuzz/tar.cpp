// For libFuzzer: on any bytes, the tar reader gives the same members and the same error however
// they are cut into pieces, and no member past its limit.
#include "io/tar.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "seeds.h"

namespace {

using namespace ringloader;

constexpr std::size_t kBlock = 512;
constexpr std::size_t kLongestMember = 1000;

void write_octal(char* field, std::size_t number) { std::to_chars(field, field + 8, number, 8); }

/// Or hardly any mutation of a header would get past it.
void repair_checksum(char* block) {
  std::fill_n(block + 148, 8, ' ');
  write_octal(block + 148, std::accumulate(block, block + kBlock, 0U, [](unsigned sum, char byte) {
                return sum + static_cast<std::uint8_t>(byte);
              }));
}

std::string entry(const std::string& name, char type, std::string contents) {
  std::string header = name;
  header.resize(kBlock);
  write_octal(&header[124], contents.size());
  header[156] = type;
  header.replace(257, 5, "ustar");
  repair_checksum(header.data());
  contents.resize((contents.size() + kBlock - 1) / kBlock * kBlock);
  return header + contents;
}

std::vector<std::string> read_in_pieces(std::string_view archive, std::size_t step) {
  std::vector<std::string> found;
  TarReader reader(kLongestMember);
  try {
    for (std::size_t start = 0; start < archive.size(); start += step) {
      // A copy of its own, so that a read past its end is noticed.
      const std::string_view text = archive.substr(start, step);
      const std::vector<std::uint8_t> piece(text.begin(), text.end());
      std::span input(piece);
      while (const auto member = reader.next(input)) {
        if (member->contents.size() > kLongestMember) std::abort();
        found.push_back(member->name);
        found.emplace_back(member->contents.begin(), member->contents.end());
      }
      if (!input.empty()) std::abort();
    }
    reader.finish();
  } catch (const BadArchive& error) {
    found.emplace_back(error.what());
  }
  return found;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string rest = entry("a.cls", '0', "17") + entry("a.bin", '0', std::string(600, 'x')) +
                           std::string(kBlock, '\0');
  return {entry("folder/", '5', "") + rest,
          entry("././@LongLink", 'L', std::string(120, 'n') + ".txt") + rest,
          entry("pax", 'x', "16 path=b/c.txt\n10 size=2\n") + rest,
          entry("all", 'g', "12 comment=\n") + rest};
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  std::string archive(data, data + size);
  for (std::size_t start = 0; start + kBlock <= size; start += kBlock) {
    if (archive[start + 257] == 'u') repair_checksum(&archive[start]);
  }
  if (read_in_pieces(archive, size) != read_in_pieces(archive, 1 + 3 * data[0])) std::abort();
  return 0;
}
