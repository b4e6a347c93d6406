// What a worker process needs in order to fill the slots that the consumer assigns to it.
//
// The consumer keeps the lease, and takes the slot over only when the worker reports it complete.
// So a worker that dies at any point leaves nothing locked, and nothing half written is handed out.
#pragma once

#include <sys/types.h>

#include <boost/interprocess/mapped_region.hpp>
#include <span>

#include "ring/shared_file.h"

namespace ringloader {

/// A worker's own mapping of a slot. `file` must outlive it. Not thread-safe.
class ProducerView {
 public:
  ProducerView(const SharedFile& file, std::uint64_t offset, std::size_t bytes);

  [[nodiscard]] std::span<std::byte> bytes() const;

  /// Maps the first `bytes` in one go, which is far cheaper than a fault for each page.
  void prepare(std::size_t bytes);

  /// Turns the first `bytes` into private memory, for a worker that goes on using them. Other
  /// threads may read and write them meanwhile. The view is no longer one of the slot.
  void detach(std::size_t bytes);

 private:
  const SharedFile* file_;
  std::uint64_t offset_;
  boost::interprocess::mapped_region region_;
  std::size_t prepared_ = 0;
};

/// Ends this process soon after `pid` has ended or the other end of `socket` has been closed,
/// whatever it is doing. PR_SET_PDEATHSIG would follow the thread that forked, not its process.
void exit_with(pid_t pid, int socket);

}  // namespace ringloader
