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
  explicit TarReader(std::uint64_t longest_member) : longest_member_(longest_member) {}

  /// Both are valid until the next call.
  struct Member {
    const std::string& name;
    std::span<const std::uint8_t> contents;
  };

  /// Takes bytes from the front of `input`, up to the end of the next regular file. Empty if it
  /// needs more. Folders are passed over. Throws BadArchive, and is then spoilt.
  std::optional<Member> next(std::span<const std::uint8_t>& input);

  /// Call it when the input ends. Throws BadArchive if the archive does not end there.
  void finish() const;

 private:
  static constexpr std::size_t kBlock = 512;
  enum class Part : std::uint8_t { header, file, long_name, pax, ignored, end };

  void read_header(std::string_view block);
  void read_pax(std::string_view records);
  [[noreturn]] void refuse(const std::string& cause) const;

  std::uint64_t longest_member_;
  std::uint64_t position_ = 0;
  Part part_ = Part::header;
  std::uint64_t wanted_ = kBlock;  ///< The size of the part.
  std::size_t padding_ = 0;        ///< Before the part.
  std::string held_;               ///< A part that came in pieces.
  bool has_handed_out_held_ = false;

  std::string name_;
  std::optional<std::string> next_name_;
  std::optional<std::uint64_t> next_size_;
};

}  // namespace ringloader
