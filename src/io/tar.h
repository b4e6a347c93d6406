// Reads a tar archive as its bytes arrive: ustar, with GNU's and pax's long names and sizes.
// Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

namespace ringloader {

/// The message says what is wrong and where, without the archive's name.
class BadArchive : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class TarReader {
 public:
  /// The input begins at `offset`, which is 0 or that of a member.
  explicit TarReader(std::uint64_t longest_member, std::uint64_t offset = 0)
      : longest_member_(longest_member), position_(offset) {}

  /// It is valid until the next call.
  struct Member {
    const std::string& name;
    std::span<const std::uint8_t> contents;
    const std::string& target;  ///< Of a link, from the archive's top. Otherwise empty.
    std::uint64_t offset;       ///< Of its first header.
  };

  /// Takes bytes from the front of `input`, up to the end of the next file or link. Empty if it
  /// needs more. Folders and devices are passed over. So is what lies behind the end marker, unless
  /// that is another archive. Throws BadArchive, and is then spoilt.
  std::optional<Member> next(std::span<const std::uint8_t>& input);

  /// Call it when the input ends. Throws BadArchive if the archive does not end there.
  void finish() const;

 private:
  static constexpr std::size_t kBlock = 512;
  enum class Part : std::uint8_t { header, file, long_name, long_target, pax, ignored };

  void read_header(std::string_view block);
  /// True if it is not the header of another archive.
  bool passes_over(std::string_view block);
  void read_pax(std::string_view records);
  [[noreturn]] void refuse(const std::string& cause) const;

  std::uint64_t longest_member_;
  std::uint64_t position_ = 0;
  Part part_ = Part::header;
  std::uint64_t wanted_ = kBlock;  ///< The size of the part.
  std::size_t padding_ = 0;        ///< Before the part.
  std::string held_;               ///< A part that came in pieces.
  bool has_handed_out_held_ = false;

  int zero_blocks_ = 0;    ///< Since the last member or junk.
  bool has_junk_ = false;  ///< Behind the end marker.

  std::string name_;
  std::string target_;
  std::uint64_t offset_ = 0;
  bool has_begun_member_ = false;
  std::optional<std::string> next_target_;
  std::optional<std::string> next_name_;
  std::optional<std::uint64_t> next_size_;
};

}  // namespace ringloader
