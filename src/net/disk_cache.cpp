#include "net/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <thread>
#include <vector>

#include "io/file.h"

namespace ringloader::net {
namespace {

namespace fs = std::filesystem;
using Bytes = std::span<const std::uint8_t>;

constexpr std::int64_t kSecond = 1'000'000'000;
constexpr std::array<char, 8> kMagic{'r', 'i', 'n', 'g', 'l', 'd', 'r', '1'};
static_assert(std::endian::native == std::endian::little);

/// The label, the validator and the body follow it.
struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint64_t body = 0;
  std::uint64_t total = 0;
  std::uint32_t label = 0;
  std::uint32_t validator = 0;
  std::uint64_t checksum = 0;  ///< Of all else, so that no fsync is needed.
};

Bytes bytes_of(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

std::uint64_t checksum_of(const Header& header, const std::string& texts, Bytes body) {
  const Bytes head(reinterpret_cast<const std::uint8_t*>(&header), offsetof(Header, checksum));
  uLong sum = 0;
  for (const Bytes part : {head, bytes_of(texts), body}) {
    if (!part.empty()) sum = crc32_z(sum, part.data(), part.size());
  }
  return sum;
}

std::uint64_t on_disk(std::uint64_t size) { return (size + 4095) / 4096 * 4096; }
std::int64_t time_of(const struct stat& status) {
  return status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec;
}

/// By this machine's clock, which a file server's need not match.
std::array<timespec, 2> times_now() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return {now, now};
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {}
  ~Descriptor() {
    if (is_locked_) flock(number_, LOCK_UN);  // A forked child may have a copy.
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }
  bool try_lock() { return is_locked_ = flock(number_, LOCK_EX | LOCK_NB) == 0; }

  bool read(void* data, std::size_t size) const {
    return move(::read, static_cast<char*>(data), size);
  }
  bool write(const void* data, std::size_t size) const {
    return move(::write, static_cast<const char*>(data), size);
  }

 private:
  bool move(auto call, auto* data, std::size_t size) const {
    for (ssize_t count = 0; size > 0; data += count, size -= count) {
      count = call(number_, data, size);
      if (count <= 0) return false;
    }
    return true;
  }

  int number_;
  bool is_locked_ = false;
};

}  // namespace

/// The folder's lock, and its count of bytes. That is raised before a file grows and lowered after
/// one has gone, so a kill can only leave it too high.
class DiskCache::Ledger {
 public:
  explicit Ledger(const fs::path& root) : file_(root / "ledger", O_RDWR | O_CREAT) {
    // A process that is stopped while it has the lock must not stop the others.
    for (int tries = 0; !file_.try_lock(); ++tries) {
      if (errno != EWOULDBLOCK || tries == 2000) throw std::runtime_error("no lock");
      std::this_thread::sleep_for(std::chrono::microseconds(tries < 20 ? 50 : 1000));
    }
    if (!file_.read(&numbers, sizeof(numbers))) numbers = {.bytes = kUnknown};
  }

  void save() const {
    if (pwrite(file_.number(), &numbers, sizeof(numbers), 0) != sizeof(numbers)) {
      throw std::runtime_error("no ledger");
    }
  }

  static constexpr std::uint64_t kUnknown = std::uint64_t{1} << 62;
  struct Numbers {
    std::uint64_t bytes = 0;
    std::int64_t oldest = 0;  ///< No file is older.
  } numbers;

 private:
  Descriptor file_;
};

DiskCache::DiskCache(const fs::path& folder, std::uint64_t capacity, std::int64_t began)
    // The files may have needed credentials.
    : root_(private_folder("cache_dir", private_folder("cache_dir", folder) / "ringloader-1")),
      capacity_(capacity),
      began_(began) {
  std::error_code error;
  fs::create_directories(root_ / "new", error);
  if (error) throw std::invalid_argument("cache_dir " + folder.string() + ": " + error.message());
}

fs::path DiskCache::path_of(const Key& key) const {
  using Wide = unsigned __int128;  // FNV-1a
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const std::uint8_t byte : bytes_of(key.whole))
    hash = (hash ^ byte) * (Wide{1} << 88 | 0x13b);
  std::string name;
  for (int digit = 0; digit < 32; ++digit, hash >>= 4) name += "0123456789abcdef"[hash & 15];
  return root_ / name.substr(0, 2) / name.substr(2);
}

std::optional<DiskCache::Hit> DiskCache::find(const Key& key,
                                              const std::function<bool(std::size_t)>& admit) const {
  const Descriptor file(path_of(key), O_RDONLY);
  struct stat status{};
  Header header;
  if (fstat(file.number(), &status) != 0 || !file.read(&header, sizeof(header))) return {};
  const std::uint64_t text_bytes = std::uint64_t{header.label} + header.validator;
  const std::uint64_t rest = status.st_size - sizeof(header);
  if (header.magic != kMagic || text_bytes > rest || header.body != rest - text_bytes) return {};
  if (header.label != key.label.size() || !admit(header.body)) return {};

  Hit hit{{}, time_of(status) >= began_};
  std::string texts(text_bytes, '\0');
  if (!file.read(texts.data(), texts.size()) || !texts.starts_with(key.label) ||
      !file.read(hit.response.body.reset(header.body), header.body) ||
      header.checksum != checksum_of(header, texts, hit.response.body.bytes())) {
    return {};
  }
  hit.response.total = header.total;
  hit.response.validator = texts.substr(header.label);
  return hit;
}

void DiskCache::confirm(const Key& key) const noexcept {
  utimensat(AT_FDCWD, path_of(key).c_str(), times_now().data(), 0);
}

void DiskCache::store(const Key& key, const Response& response) const noexcept {
  try {
    write(key, response);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is fetched again.
  }
}

void DiskCache::write(const Key& key, const Response& response) const {
  const Bytes body = response.body.bytes();
  const std::string texts = key.label + response.validator;
  Header header{kMagic, body.size(), response.total, static_cast<std::uint32_t>(key.label.size()),
                static_cast<std::uint32_t>(response.validator.size())};
  const std::uint64_t size = sizeof(header) + texts.size() + body.size();
  if (on_disk(size) > capacity_) return;
  const fs::path path = path_of(key);
  const fs::path draft = root_ / "new" / path.filename();

  std::optional<Descriptor> file;
  {
    Ledger ledger(root_);
    std::uint64_t& bytes = ledger.numbers.bytes;
    if (bytes + on_disk(size) > capacity_ && ledger.numbers.oldest < began_) {
      sweep(ledger, on_disk(size));
    }
    if (bytes + on_disk(size) > capacity_) return;
    file.emplace(draft, O_WRONLY | O_CREAT);
    if (!file->try_lock()) return;  // Another is writing it.
    bytes += on_disk(size);
    ledger.save();
    if (ftruncate(file->number(), static_cast<off_t>(size)) != 0) return;
  }
  header.checksum = checksum_of(header, texts, body);
  const bool is_written = file->write(&header, sizeof(header)) &&
                          file->write(texts.data(), texts.size()) &&
                          file->write(body.data(), body.size());
  futimens(file->number(), times_now().data());
  fs::create_directory(path.parent_path());

  Ledger ledger(root_);
  std::error_code missing;
  const std::uint64_t replaced = is_written ? fs::file_size(path, missing) : size;
  if (is_written) {
    fs::rename(draft, path);
  } else {
    fs::remove(draft);
  }
  if (!missing) ledger.numbers.bytes -= std::min(ledger.numbers.bytes, on_disk(replaced));
  ledger.save();
}

/// Counts anew, removes the drafts of dead writers, and evicts to make room for many files.
void DiskCache::sweep(Ledger& ledger, std::uint64_t needed) const {
  struct Old {
    std::int64_t time;
    std::uint64_t bytes;
    std::string path;
  };
  std::vector<Old> old;
  std::uint64_t bytes = 0;
  for (fs::recursive_directory_iterator entry(root_); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    struct stat status{};
    if (entry.depth() != 1 || lstat(path.c_str(), &status) != 0) continue;
    const bool is_draft = path.parent_path().filename() == "new";
    if (is_draft && Descriptor(path, O_WRONLY).try_lock() && unlink(path.c_str()) == 0) continue;
    bytes += on_disk(status.st_size);
    if (!is_draft && time_of(status) < began_) {
      old.push_back({time_of(status), on_disk(status.st_size), path});
    }
  }
  std::ranges::sort(old, std::greater(), &Old::time);
  const std::uint64_t aim = bytes + needed > capacity_ ? capacity_ - capacity_ / 4 : capacity_;
  for (; !old.empty() && bytes + needed > aim; old.pop_back()) {
    if (unlink(old.back().path.c_str()) == 0) bytes -= old.back().bytes;
  }
  ledger.numbers = {bytes, old.empty() ? began_ : old.back().time};
  ledger.save();
}

}  // namespace ringloader::net
