#include "cache/index_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstring>

#include "image/codecs.h"
#include "io/file.h"

namespace ringloader {
namespace {

constexpr std::string_view kPrefix = "jpeg-index-1-";
constexpr std::string_view kMagic = "RLJPEGX1";
constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kLongestRecord = 1 << 20;
constexpr std::size_t kPartBytes = 16 << 20;

enum Field : std::uint8_t { kChecksum = 1, kDigest = 2, kCount = 4, kWords = 5 };

std::uint64_t checksum_of(std::span<const std::uint64_t> record) {
  return digest_of(std::as_bytes(record.subspan(kDigest))).front();
}

/// Appending is not atomic between the machines of a network file system.
std::string own_name() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return std::string(kPrefix) +
         std::to_string(digest_of(std::as_bytes(std::span(host)), geteuid()).front());
}

}  // namespace

std::vector<std::uint64_t> index_record(const Digest& file, SeekIndex index) {
  std::vector<std::uint64_t> record{0, 0, file[0], file[1], index.size()};
  std::memcpy(record.data(), kMagic.data(), kMagic.size());
  record.insert(record.end(), index.begin(), index.end());
  record[kChecksum] = checksum_of(record);
  return record;
}

bool read_index_records(Bytes bytes, std::size_t count, const IndexSink& sink) {
  std::vector<std::uint64_t> record;
  std::size_t wasted = 0;  // Bounds the time that false records can take.
  for (std::size_t at = 0; (at = as_text(bytes).find(kMagic, at)) < count && wasted < kPartBytes;) {
    const Bytes rest = bytes.subspan(at++);
    const std::size_t room = std::min(rest.size(), kLongestRecord) / kWord;
    std::uint64_t words = 0;
    if (room > kWords) std::memcpy(&words, &rest[kCount * kWord], kWord);
    if (words == 0 || words > room - kWords) continue;
    record.resize(kWords + words);
    std::memcpy(record.data(), rest.data(), record.size() * kWord);
    if (record[kChecksum] != checksum_of(record)) {
      wasted += record.size() * kWord;
      continue;
    }
    if (!sink({record[kDigest], record[kDigest + 1]}, SeekIndex(record).subspan(kWords))) {
      return false;
    }
    at += record.size() * kWord - 1;
  }
  return true;
}

IndexFolder::~IndexFolder() {
  if (descriptor_ >= 0) close(descriptor_);
}

void IndexFolder::append(const Digest& file, SeekIndex index) {
  if (int expected = kNotOpened; descriptor_ == expected) {
    const int opened =
        open((path_ / own_name()).c_str(),
             O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
    if (!descriptor_.compare_exchange_strong(expected, opened) && opened >= 0) close(opened);
  }
  const std::vector<std::uint64_t> record = index_record(file, index);
  if (descriptor_ < 0 || record.size() * kWord > kLongestRecord) return;
  [[maybe_unused]] const auto written = write(descriptor_, record.data(), record.size() * kWord);
}

void IndexFolder::read(const std::function<bool(const Digest& part)>& claim,
                       const IndexSink& sink) const {
  Buffer bytes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path_, error), end; entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(kPrefix)) continue;
    const InputFile file(entry->path());
    const FileStamp& stamp = file.stamp();
    for (std::size_t at = 0; file.is_open() && at < stamp.size; at += kPartBytes) {
      const std::size_t count = std::min(kPartBytes, stamp.size - at);
      const std::array<std::uint64_t, 4> part{stamp.device, stamp.inode, at, count};
      if (claim(digest_of(std::as_bytes(std::span(part)))) &&
          file.read_part(at, std::min(count + kLongestRecord, stamp.size - at), bytes) &&
          !read_index_records(bytes.bytes(), count, sink)) {
        return;
      }
    }
  }
}

}  // namespace ringloader
