// One consumer's files, fetched in the order in which they were added. Thread-safe.
//
// What has arrived or is arriving stays within the storage's `buffer_bytes`. Only a file that the
// consumer is waiting for goes beyond that, so the bound can never stall it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>

#include "net/storage.h"
#include "net/throttle.h"

namespace ringloader::net {

class Download;

class Downloads : public std::enable_shared_from_this<Downloads> {
 public:
  explicit Downloads(std::shared_ptr<Storage> storage);
  ~Downloads();
  Downloads(const Downloads&) = delete;
  Downloads& operator=(const Downloads&) = delete;

  /// Never blocks.
  std::shared_ptr<Download> add(Request request);

  /// How many files should have been added ahead of the consumer.
  [[nodiscard]] std::size_t appetite();
  [[nodiscard]] std::size_t reserved_bytes();

 private:
  friend class Download;
  struct Entry;

  // These are called with the lock held.
  void enqueue(const std::shared_ptr<Entry>& entry);
  void start_more();
  void start(const std::shared_ptr<Entry>& entry);
  void reserve(Entry& entry, std::size_t bytes);
  void release(Entry& entry);

  bool admit(Entry& entry, std::size_t bytes);
  void receive(const std::shared_ptr<Entry>& entry, Response response);

  const std::shared_ptr<Storage> storage_;
  const pid_t owner_;
  std::mutex lock_;
  std::condition_variable arrived_;
  Throttle throttle_;
  std::map<std::uint64_t, std::shared_ptr<Entry>> queued_;
  std::uint64_t added_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t ready_ = 0;
  std::size_t reserved_bytes_ = 0;
  std::size_t usual_bytes_ = 0;
};

/// Dropping it cancels the fetch.
class Download {
 public:
  Download(std::shared_ptr<Downloads> queue, std::shared_ptr<Downloads::Entry> entry);
  ~Download();
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;

  /// Whether it can be taken. If not, the consumer counts as waiting for it, and `wake` is called
  /// when it can: on another thread, with no lock held.
  bool is_ready(const std::function<void()>& wake = {});
  bool wait(std::chrono::nanoseconds timeout);

  Response take();

  /// Fetches it again if it has been taken.
  void renew();

 private:
  const std::shared_ptr<Downloads> queue_;
  const std::shared_ptr<Downloads::Entry> entry_;
};

}  // namespace ringloader::net
