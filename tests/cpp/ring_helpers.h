// What the tests of the ring share.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "ring/ring.h"

namespace ringloader {

constexpr std::size_t kBytes = 20'000;

inline void fill(const Lease& lease, int value) {
  std::ranges::fill(lease.bytes(), static_cast<std::byte>(value));
}

inline bool holds(const Lease& lease, int value) {
  return std::ranges::all_of(lease.bytes(),
                             [&](std::byte b) { return b == static_cast<std::byte>(value); });
}

inline Lease held(Ring& ring, int value, std::size_t bytes = kBytes) {
  Lease lease = ring.acquire(bytes);
  fill(lease, value);
  EXPECT_TRUE(lease.publish() && lease.take());
  return lease;
}

inline bool in_memory(std::byte* page) {
  unsigned char flags = 0;
  return mincore(page, 1, &flags) == 0 && (flags & 1) != 0;
}

/// A forked child that runs `body` once it is told to, and reports what that returned.
class Child {
 public:
  template <typename Body>
  explicit Child(Body body) {
    EXPECT_EQ(pipe(go_.data()), 0);
    pid_ = fork();  // NOLINT(*-prefer-member-initializer): the pipe comes first
    if (pid_ != 0) return;
    char signal = 0;
    _exit(read(go_[0], &signal, 1) == 1 && body() ? 0 : 1);
  }

  bool succeeds() {
    int status = 1;
    const bool ran = write(go_[1], "!", 1) == 1 && waitpid(pid_, &status, 0) == pid_;
    for (const int end : go_) close(end);
    return ran && status == 0;
  }

 private:
  std::array<int, 2> go_{};
  pid_t pid_ = 0;
};

}  // namespace ringloader
