#include "pipeline/snapshot_server.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <climits>
#include <deque>
#include <map>

#include "pipeline/pool.h"
#include "ring/producer.h"

namespace ringloader {
namespace {

using namespace std::chrono_literals;

/// A fork takes some 10 ms. That matters only to epochs that follow each other within this time.
constexpr auto kPatience = 2s;
constexpr std::size_t kMostViews = 256;

/// Or pipes, sockets and file locks of the parent would stay open for as long as the child lives.
void keep_only(int descriptor) {
  constexpr int kCloseRange = 436;  // Since Linux 5.9.
  dup2(descriptor, 0);
  if (syscall(kCloseRange, 1, UINT_MAX, 0) == 0) return;
  for (long other = std::min(sysconf(_SC_OPEN_MAX), 1L << 20); other > 0; --other) close(other);
}

class Server {
 public:
  explicit Server(int threads) : pool_(threads - 1) {}

  [[nodiscard]] bool is_idle() const { return running_.empty(); }
  [[nodiscard]] bool has_room() const { return is_idle() || views_.size() < kMostViews; }

  /// Other threads begin at once, so that they do not fall asleep between two requests.
  void start(const SnapshotQueue::Request& request) {
    if (views_.size() == kMostViews) views_.clear();
    const std::pair place(request.slot_offset, std::bit_ceil(request.slot_bytes));
    ProducerView& view = views_.try_emplace(place, ring_, place.first, place.second).first->second;
    view.prepare(request.slot_bytes);
    std::byte* const slot = view.bytes().data();
    const Rows source(request.data, std::span(request.dimensions).first(request.rank),
                      request.element_size);
    const auto* const rows = reinterpret_cast<const std::int64_t*>(slot + request.indices_at);
    std::byte* const out = slot + request.rows_at;
    const auto gather = [source, rows, out, count = request.count](std::size_t begin,
                                                                   std::size_t end, Scratch&) {
      source.gather({rows + begin, rows + end}, out + begin * source.row_bytes(), count);
    };
    running_.emplace_back(pool_.start({request.count, source.row_bytes(), gather}),
                          request.count * source.row_bytes());
  }

  /// The oldest request. Returns the bytes that it has copied.
  std::size_t finish() {
    running_.front().first.finish();
    const std::size_t bytes = running_.front().second;
    running_.pop_front();
    return bytes;
  }

 private:
  SharedFile ring_{0};
  std::map<std::pair<std::uint64_t, std::size_t>, ProducerView> views_;
  Pool pool_;
  std::deque<std::pair<RunningLoop, std::size_t>> running_;
};

}  // namespace

void SharedCounter::raise() {
  ++value_;
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool SharedCounter::wait_for(std::uint32_t target, std::chrono::milliseconds timeout,
                             bool is_short) {
  const auto end = std::chrono::steady_clock::now() + (is_short ? 50us : 0us);
  while (!has_reached(target) && std::chrono::steady_clock::now() < end) sched_yield();
  const std::uint32_t seen = value_;
  if (has_reached(target)) return true;
  const timespec limit{timeout / 1s, timeout % 1s / 1ns};
  ++sleepers_;
  syscall(SYS_futex, &value_, FUTEX_WAIT, seen, &limit, nullptr, 0);
  --sleepers_;
  return has_reached(target);
}

void serve_snapshot(SnapshotQueue& queue, int ring_descriptor, int threads) noexcept {
  try {
    keep_only(ring_descriptor);
    Server server(threads);
    bool was_small = true;
    for (std::uint32_t started = 0;;) {
      if (!server.is_idle() || queue.submitted.wait_for(started + 1, kPatience, was_small)) {
        while (server.has_room() && queue.submitted.has_reached(started + 1)) {
          server.start(queue.requests[started++ % SnapshotQueue::kLength]);
        }
        was_small = server.finish() < Pool::kWorthAThread;
        queue.finished.raise();
      } else if (int none = 0; queue.users.compare_exchange_strong(none, -1)) {
        _exit(0);
      }
    }
  } catch (const std::exception&) {
    _exit(1);
  }
}

}  // namespace ringloader
