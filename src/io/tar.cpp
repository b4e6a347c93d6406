#include "io/tar.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace ringloader {
namespace {

constexpr std::uint64_t kLongestExtension = 1 << 20;

std::string_view text_of(std::span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string_view until_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

std::optional<std::uint64_t> parse(std::string_view digits, int base) {
  std::uint64_t number = 0;
  const char* const end = digits.data() + digits.size();
  const auto result = std::from_chars(&*digits.begin(), end, number, base);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

/// Octal, or GNU's base 256.
std::optional<std::uint64_t> number_in(std::string_view field) {
  if (field[0] == '\x80') {
    std::uint64_t number = 0;
    for (const char byte : field.substr(1)) {
      if (number >> 56 != 0) return std::nullopt;
      number = number << 8 | static_cast<std::uint8_t>(byte);
    }
    return number;
  }
  field = until_nul(field);
  const std::size_t first = field.find_first_not_of(' ');
  if (first == field.npos) return 0;
  return parse(field.substr(first, field.find_last_not_of(' ') + 1 - first), 8);
}

/// Some writers sum the bytes as signed.
bool has_right_checksum(std::string_view block) {
  std::int64_t plain = 0;
  std::int64_t with_signs = 0;
  for (std::size_t at = 0; at < block.size(); ++at) {
    const auto byte = static_cast<std::uint8_t>(at >= 148 && at < 156 ? ' ' : block[at]);
    plain += byte;
    with_signs += byte < 128 ? byte : byte - 256;
  }
  const std::optional<std::uint64_t> stated = number_in(block.substr(148, 8));
  return stated && (std::cmp_equal(*stated, plain) || std::cmp_equal(*stated, with_signs));
}

}  // namespace

void TarReader::refuse(const std::string& cause) const {
  throw BadArchive(cause + ", at byte " + std::to_string(position_));
}

std::optional<TarReader::Member> TarReader::next(std::span<const std::uint8_t>& input) {
  const auto take = [&](std::uint64_t most) {
    const auto taken = input.first(std::min<std::uint64_t>(most, input.size()));
    input = input.subspan(taken.size());
    position_ += taken.size();
    return text_of(taken);
  };
  while (true) {
    if (std::exchange(has_handed_out_held_, false)) held_.clear();
    padding_ -= take(padding_).size();
    std::string_view whole = take(wanted_ - held_.size());
    if (!held_.empty() || whole.size() < wanted_) {
      if (held_.append(whole).size() < wanted_) return std::nullopt;
      whole = held_;
      has_handed_out_held_ = true;
    }

    const Part part = std::exchange(part_, Part::header);
    padding_ = (kBlock - std::exchange(wanted_, kBlock) % kBlock) % kBlock;
    if (part == Part::header) read_header(whole);
    if (part == Part::long_name) next_name_ = until_nul(whole);
    if (part == Part::long_target) next_target_ = until_nul(whole);
    if (part == Part::pax) read_pax(whole);
    if (part == Part::file) {
      return Member{name_,
                    {reinterpret_cast<const std::uint8_t*>(whole.data()), whole.size()},
                    target_,
                    offset_};
    }
  }
}

/// Zeros may also be damage, and the samples behind those must not go missing unnoticed.
bool TarReader::passes_over(std::string_view block) {
  if (block.find_first_not_of('\0') == block.npos) {
    if (next_name_ || next_size_) refuse("a long name has no member");
    zero_blocks_ = std::min(zero_blocks_ + 1, 2);
    if (has_junk_ && zero_blocks_ == 2) refuse("there is a second end marker, behind damage");
    return true;
  }
  if (zero_blocks_ == 0 && !has_junk_) return false;
  const bool is_header = has_right_checksum(block);
  if (has_junk_ ? is_header : zero_blocks_ < 2) refuse("a header is damaged, or all zeros");
  zero_blocks_ = 0;
  return has_junk_ = !is_header;
}

void TarReader::read_header(std::string_view block) {
  if (passes_over(block)) return;
  if (!std::exchange(has_begun_member_, true)) offset_ = position_ - kBlock;
  const std::optional<std::uint64_t> size = number_in(block.substr(124, 12));
  if (!size || !has_right_checksum(block)) {
    refuse(position_ == kBlock ? "it is not a tar archive" : "a header is damaged");
  }
  const char type = block[156];
  if (type == 'L' || type == 'x' || type == 'K' || type == 'g') {
    if (*size > kLongestExtension) refuse("an extended header is over 1 MiB long");
    part_ = type == 'L'   ? Part::long_name
            : type == 'K' ? Part::long_target
            : type == 'x' ? Part::pax
                          : Part::ignored;
    wanted_ = *size;
    return;
  }

  const bool has_prefix = until_nul(block.substr(257, 6)) == "ustar" && block[345] != 0;
  name_ = has_prefix ? std::string(until_nul(block.substr(345, 155))) + "/" : "";
  name_ += until_nul(block.substr(0, 100));
  name_ = std::exchange(next_name_, {}).value_or(name_);
  const std::uint64_t bytes = std::exchange(next_size_, {}).value_or(*size);
  const std::string target =
      std::exchange(next_target_, {}).value_or(std::string(until_nul(block.substr(157, 100))));
  has_begun_member_ = false;
  target_.clear();
  if (std::string_view("3456V").find(type) != std::string_view::npos ||
      (type == '\0' && name_.ends_with('/'))) {
    return;
  }
  if (type == '1' || type == '2') {  // A symbolic link leads from its own folder.
    if (target.empty()) refuse("the link " + name_ + " has no target");
    const bool is_relative = type == '2' && !target.starts_with('/');
    target_ = (is_relative ? name_.substr(0, name_.rfind('/') + 1) : "") + target;
    part_ = Part::file;
    wanted_ = 0;
    return;
  }
  if (type != '0' && type != '\0' && type != '7') {
    refuse("the member " + name_ + " is a sparse file, or of another special type");
  }
  if (bytes > longest_member_) {
    refuse("the member " + name_ + " has " + std::to_string(bytes) +
           " bytes, which is over the limit, max_bytes=" + std::to_string(longest_member_));
  }
  part_ = Part::file;
  wanted_ = bytes;
}

/// Each record is "<length> <key>=<value>\n".
void TarReader::read_pax(std::string_view records) {
  while (!records.empty() && records[0] != '\0') {
    const std::size_t space = std::min(records.find(' '), records.size());
    const std::uint64_t length = space > 0 ? parse(records.substr(0, space), 10).value_or(0) : 0;
    if (length < space + 2 || length > records.size()) refuse("a pax header is damaged");
    const std::string_view record = records.substr(space + 1, length - space - 2);
    records.remove_prefix(length);
    if (record.starts_with("GNU.sparse.")) refuse("a member is a sparse file");
    if (record.starts_with("path=")) next_name_ = record.substr(5);
    if (record.starts_with("linkpath=")) next_target_ = record.substr(9);
    if (record.starts_with("size=")) {
      next_size_ = record.size() > 5 ? parse(record.substr(5), 10) : std::nullopt;
      if (!next_size_) refuse("a pax header is damaged");
    }
  }
}

void TarReader::finish() const {
  if (zero_blocks_ > 0 || has_junk_) return;
  const std::string where = part_ == Part::file ? "inside " + name_ : "before its end marker";
  throw BadArchive("it is truncated: it ends after " + std::to_string(position_) + " bytes, " +
                   where);
}

}  // namespace ringloader
