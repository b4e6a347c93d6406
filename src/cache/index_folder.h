// Keeps the indexes of JPEG files on disk, from run to run. This is format 1.
//
// Each machine and user appends to a file of their own, named "jpeg-index-1-" and anything more.
// It is a series of records, whose numbers are little-endian:
//
//   8 bytes   "RLJPEGX1"
//   8 bytes   the low half of XXH3's 128 bits for the rest of the record
//   16 bytes  the digest of the JPEG file
//   8 bytes   the number of words
//   the words of the index, 8 bytes each
//
// A reader skips whatever is not a sound record, so a writer may be killed at any moment.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>

#include "image/jpeg/decoder.h"
#include "io/digest.h"

namespace ringloader {

/// Returns false once it wants no more.
using IndexSink = std::function<bool(const Digest& file, SeekIndex index)>;

/// The bytes of a record.
std::vector<std::uint64_t> index_record(const Digest& file, SeekIndex index);

/// Finds the sound records that begin in the first `count` bytes. False if the sink has had enough.
bool read_index_records(Bytes bytes, std::size_t count, const IndexSink& sink);

/// Any thread of any process may call it. It reports no failure, since one only costs speed.
class IndexFolder {
 public:
  explicit IndexFolder(std::filesystem::path path) : path_(std::move(path)) {}
  ~IndexFolder();
  IndexFolder(const IndexFolder&) = delete;
  IndexFolder& operator=(const IndexFolder&) = delete;

  void append(const Digest& file, SeekIndex index);

  /// It reads in parts, and only those that `claim` grants. So several processes share the work.
  void read(const std::function<bool(const Digest& part)>& claim, const IndexSink& sink) const;

 private:
  static constexpr int kNotOpened = -2;
  std::filesystem::path path_;
  std::atomic<int> descriptor_ = kNotOpened;
};

}  // namespace ringloader
