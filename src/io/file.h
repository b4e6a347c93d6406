#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "io/buffer.h"

namespace ringloader {

/// It changes when a file is written, replaced or given other permissions.
struct FileStamp {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< In nanoseconds, as is the next.
  std::int64_t changed = 0;
  bool operator==(const FileStamp&) const = default;

  /// False just after a change, when the file system's clock may give the next one the same time.
  [[nodiscard]] bool is_settled() const;
};

/// Makes the folder, for this user alone, unless it is there. Returns its absolute path. Throws
/// std::invalid_argument, which names the `argument`.
std::filesystem::path private_folder(const std::string& argument,
                                     const std::filesystem::path& path);

/// A regular file, open for reading. It never waits for a pipe's writer.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  /// False if it is missing, unreadable or not a regular file.
  [[nodiscard]] bool is_open() const { return is_open_; }
  [[nodiscard]] const FileStamp& stamp() const { return stamp_; }

  /// All of it. False if it is not open, is longer than `limit` or shrinks meanwhile.
  bool read(std::size_t limit, Buffer& contents) const;
  bool read_part(std::size_t offset, std::size_t bytes, Buffer& contents) const;

 private:
  int descriptor_ = -1;
  bool is_open_ = false;
  FileStamp stamp_;
};

}  // namespace ringloader
