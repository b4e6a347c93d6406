#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <stdexcept>

namespace ringloader {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

/// It wraps around for dates that are centuries away.
std::int64_t nanoseconds(timespec time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * kSecond +
                                   static_cast<std::uint64_t>(time.tv_nsec));
}

}  // namespace

bool FileStamp::is_settled() const {
  const std::int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  const auto is_recent = [now](std::int64_t time) {
    // The kernel's tick is 10 ms at most. FAT counts in steps of two seconds.
    const std::int64_t tick = time % kSecond == 0 ? 2 * kSecond : kSecond / 50;
    return time > now - tick && time < now + tick;
  };
  return !is_recent(modified) && !is_recent(changed);
}

std::filesystem::path private_folder(const std::string& argument,
                                     const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  fs::path folder = (fs::absolute(path) / "").parent_path();
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (!error && mkdir(folder.c_str(), S_IRWXU) != 0) fs::create_directory(folder, error);
  if (error) throw std::invalid_argument(argument + " " + path.string() + ": " + error.message());
  return folder;
}

InputFile::InputFile(const std::string& path) {
  if (path.find('\0') != std::string::npos) return;  // It would name another file.
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  struct stat status{};
  is_open_ = descriptor_ >= 0 && fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  stamp_ = {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size),
            nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool InputFile::read(std::size_t limit, Buffer& contents) const {
  return is_open_ && stamp_.size <= limit && read_part(0, stamp_.size, contents);
}

bool InputFile::read_part(std::size_t offset, std::size_t bytes, Buffer& contents) const {
  std::uint8_t* data = contents.reset(bytes);
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got =
        pread(descriptor_, data + done, bytes - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    done += static_cast<std::size_t>(got);
  }
  return true;
}

}  // namespace ringloader
