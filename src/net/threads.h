// The threads of the network layer. They serve the whole process, and start when first needed.
#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>

namespace ringloader::net {

/// It is never freed. A forked child gets a new one.
template <typename T>
T& of_this_process() {
  struct Owned {
    pid_t owner = getpid();
    T value;
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* seen = current;
  if (seen != nullptr && seen->owner == getpid()) return seen->value;
  auto* const made = new Owned();
  if (current.compare_exchange_strong(seen, made)) return made->value;
  delete made;
  return seen->value;
}

/// A detached thread that takes no signals.
void start_thread(const char* name, std::function<void()> body);

/// Runs a task that may wait for a disk. It must not throw.
void run_beside(std::function<void()> task);

}  // namespace ringloader::net
