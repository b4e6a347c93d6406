#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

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
  if (!is_open_ || stamp_.size > limit) return false;
  std::uint8_t* data = contents.reset(stamp_.size);
  for (std::size_t done = 0; done < stamp_.size;) {
    const ssize_t got = ::read(descriptor_, data + done, stamp_.size - done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    done += static_cast<std::size_t>(got);
  }
  return true;
}

}  // namespace ringloader
