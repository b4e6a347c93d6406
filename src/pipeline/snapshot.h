// This process's memory as it was at one moment, for arrays that are too large to copy.
//
// A forked child holds it, so a page is copied only when this process writes to it, as with the
// stock loader's workers. The child runs none of the application's code. It gathers rows into slots
// of the ring, and ends with this object or this process, or when nobody has used it for a while.
//
// Any thread may call it. In a forked child of this process, all but dropping it throws.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "pipeline/rows.h"
#include "pipeline/written_pages.h"
#include "ring/ring.h"

namespace ringloader {

class Snapshot : public std::enable_shared_from_this<Snapshot> {
 public:
  /// While a copy of this exists, the child stays.
  using Use = std::shared_ptr<Snapshot>;

  /// The child copies on up to `threads` threads. Throws std::system_error.
  static Use take(std::shared_ptr<Ring> ring, int threads);

  /// Null unless the child is still there, and a new snapshot would hold the same in these ranges.
  Use use_again(const Ranges& ranges, Pool& pool);

  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// `source` only describes the array. Its memory in this process is never read.
  struct Wanted {
    const Rows* source = nullptr;
    std::span<const std::int64_t> rows;  ///< Resolved.
  };
  struct Gathering {
    Lease slot;  ///< It begins with the rows, densely and in order. Not yet published.
    std::size_t bytes = 0;
    std::uint32_t number = 0;
  };
  /// There is at least one part. Waits only if the child is far behind.
  Gathering start(std::span<const Wanted> parts);

  /// A thread that waits for the child calls this now and then, with the seconds so far. It may
  /// throw, to end the wait.
  void while_waiting(std::function<void(double)> look);

  /// This and `start` throw std::runtime_error if the child has died. This also does once
  /// `is_abandoned` is set.
  void wait(const Gathering& gathering, const std::atomic<bool>* is_abandoned = nullptr);

 private:
  struct Parts;
  Snapshot(std::shared_ptr<Ring> ring, int threads);
  Use as_use();

  std::unique_ptr<Parts> parts_;
};

}  // namespace ringloader
