#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace ringloader {

/// This process's one T, which is never destroyed. A forked child gets a new one, since the
/// parent's may hold locks and threads that do not exist there. Thread-safe.
template <typename T>
T& per_process() {
  struct Owned {
    pid_t owner = getpid();
    T value{};
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* seen = current.load();
  if (seen != nullptr && seen->owner == getpid()) return seen->value;
  auto fresh = std::make_unique<Owned>();
  return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value : seen->value;
}

}  // namespace ringloader
