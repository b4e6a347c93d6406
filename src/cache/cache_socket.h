// Hands the descriptor of a cache's memory to the user's other processes that ask for it by name.
//
// The name is that of an abstract Unix socket, so it has no file, and ends with its last holder.
// Each process that joins gets the listening socket too, and a thread of each answers on it. So
// none is special, and any may be killed at any moment. Both ends check the other's user id.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string>
#include <thread>

namespace ringloader {

class CacheSocket {
 public:
  /// Offers a copy of `memory` under the name, unless another process was first. Null if the name
  /// is held by another user, or by nobody who answers within two seconds.
  static std::unique_ptr<CacheSocket> join(const std::string& name, int memory);

  /// In a forked child the object holds nothing, and may only be destroyed.
  ~CacheSocket();
  CacheSocket(const CacheSocket&) = delete;
  CacheSocket& operator=(const CacheSocket&) = delete;

  /// The descriptor that all holders offer.
  [[nodiscard]] int memory() const { return memory_; }

  /// Makes all holders let go of the name, so that another memory can be offered under it.
  void withdraw() const;

 private:
  CacheSocket(int listener, int memory);
  void serve();

  pid_t owner_;
  std::atomic<int> listener_;
  int memory_;
  int stop_;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace ringloader
