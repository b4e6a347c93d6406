#include "pipeline/snapshot.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <deque>
#include <future>
#include <mutex>
#include <system_error>
#include <thread>

#include "io/own_thread.h"
#include "io/per_process.h"
#include "pipeline/pool.h"
#include "pipeline/snapshot_server.h"

namespace ringloader {
namespace {

std::uint64_t forks_so_far() {
  static std::atomic<std::uint64_t> count = 0;
  [[maybe_unused]] static const int once = pthread_atfork([] { ++count; }, nullptr, nullptr);
  return count;
}

std::string obituary(const siginfo_t& end) {
  const std::string subject = "the process that holds the dataset as it was at iter() ";
  if (end.si_code != CLD_KILLED && end.si_code != CLD_DUMPED) {
    return subject + "exited unexpectedly. It may have run out of memory.";
  }
  return subject + "was killed by signal " + std::to_string(end.si_status) + "." +
         (end.si_status == SIGKILL ? " The system does that when it runs out of memory." : "");
}

}  // namespace

struct Snapshot::Parts {
  pid_t owner = getpid();
  std::shared_ptr<Ring> ring;
  boost::interprocess::mapped_region memory =
      boost::interprocess::anonymous_shared_memory(sizeof(SnapshotQueue));
  SnapshotQueue& queue = *new (memory.get_address()) SnapshotQueue;
  std::uint64_t forks = forks_so_far() + 1;

  std::mutex adding;
  std::uint32_t submitted = 0;
  std::deque<Gathering> under_way;  ///< A slot must not be used again while the child may write it.

  std::mutex ending;  ///< So that the child's id is not given to another before we kill it.
  pid_t child = 0;
  std::function<void(double)> look;
  std::string last_words;
  std::atomic<bool> has_ended = false;
  std::thread guardian;

  /// The body of a thread that lives as long as the child, whose death signal follows that thread.
  void guard(int ring_descriptor, int threads, std::promise<int> started) {
    prepare_own_thread("ringloader-fork");
    child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != owner) _exit(0);
      serve_snapshot(queue, ring_descriptor, threads);
    }
    started.set_value(child < 0 ? errno : 0);
    if (child < 0) return;
    siginfo_t end{};
    while (waitid(P_PID, child, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
    }
    const std::scoped_lock lock(ending);
    last_words = obituary(end);
    has_ended = true;
    waitpid(child, nullptr, WNOHANG);
  }

  void end() {
    const std::scoped_lock lock(ending);
    if (child > 0 && !has_ended) kill(child, SIGKILL);
  }

  void require_owner() const {
    if (getpid() == owner) return;
    throw std::runtime_error(
        "this iterator belongs to the parent process; after a fork, call iter() again");
  }

  void wait(std::uint32_t number, bool is_short, const std::atomic<bool>* is_abandoned = nullptr) {
    constexpr std::chrono::milliseconds kStep(50);
    if (queue.finished.has_reached(number)) return;
    const auto start = std::chrono::steady_clock::now();
    while (!queue.finished.wait_for(number, kStep, is_short)) {
      if (has_ended) throw std::runtime_error(last_words);
      if (is_abandoned != nullptr && *is_abandoned) throw std::runtime_error("nobody wants it");
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      std::unique_lock lock(ending);
      const std::function<void(double)> look_now = look;
      lock.unlock();
      if (look_now && waited >= kStep) look_now(waited.count());
    }
  }
};

Snapshot::Snapshot(std::shared_ptr<Ring> ring, int threads) : parts_(std::make_unique<Parts>()) {
  parts_->ring = std::move(ring);
  std::promise<int> started;
  std::future<int> error = started.get_future();
  parts_->guardian = std::thread(&Parts::guard, parts_.get(), parts_->ring->descriptor(), threads,
                                 std::move(started));
  if (const int number = error.get(); number != 0) {
    parts_->guardian.join();
    throw std::system_error(number, std::generic_category(), "cannot fork");
  }
}

Snapshot::~Snapshot() {
  if (getpid() != parts_->owner) {
    [[maybe_unused]] const Parts* leaked = parts_.release();
    return;
  }
  parts_->end();
  parts_->guardian.join();
}

Snapshot::Use Snapshot::as_use() {
  struct User {
    explicit User(std::shared_ptr<Snapshot> used) : snapshot(std::move(used)) {}
    ~User() {
      if (getpid() == snapshot->parts_->owner) --snapshot->parts_->queue.users;
    }
    User(const User&) = delete;
    User& operator=(const User&) = delete;
    std::shared_ptr<Snapshot> snapshot;
  };
  return {std::make_shared<User>(shared_from_this()), this};
}

Snapshot::Use Snapshot::take(std::shared_ptr<Ring> ring, int threads) {
  struct Latest {
    std::mutex lock;
    std::weak_ptr<Snapshot> snapshot;
  };
  auto& latest = per_process<Latest>();
  const std::scoped_lock guard(latest.lock);
  if (const std::shared_ptr<Snapshot> earlier = latest.snapshot.lock()) {
    // After this fork, it could not be used again anyway.
    Parts& parts = *earlier->parts_;
    if (int none = 0; parts.queue.users.compare_exchange_strong(none, -1)) parts.end();
  }
  const std::shared_ptr<Snapshot> made(new Snapshot(std::move(ring), threads));
  latest.snapshot = made;
  return made->as_use();
}

Snapshot::Use Snapshot::use_again(const Ranges& ranges, Pool& pool) {
  if (getpid() != parts_->owner || parts_->has_ended) return nullptr;
  int users = parts_->queue.users;
  while (users >= 0 && !parts_->queue.users.compare_exchange_weak(users, users + 1)) {
  }
  if (users < 0) return nullptr;
  const Use use = as_use();
  const auto is_latest = [this] { return forks_so_far() == parts_->forks; };
  return is_latest() && shares_pages_with(parts_->child, ranges, pool) && is_latest() ? use
                                                                                      : nullptr;
}

Snapshot::Gathering Snapshot::start(std::span<const Wanted> parts) {
  Parts& own = *parts_;
  own.require_owner();
  Gathering gathering;
  std::size_t count = 0;
  for (const auto& [source, rows] : parts) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(rows.size(), source->row_bytes(), &bytes)) throw std::bad_alloc();
    gathering.bytes += bytes;
    count += rows.size();
  }
  std::size_t indices_at = (gathering.bytes + 63) / 64 * 64;
  gathering.slot = own.ring->acquire(indices_at + count * sizeof(std::int64_t));
  const std::span<std::byte> slot = gathering.slot.bytes();

  std::size_t rows_at = 0;
  for (const auto& [source, rows] : parts) {
    std::unique_lock guard(own.adding);
    for (std::uint32_t oldest = 0;
         !own.queue.finished.has_reached(oldest = own.submitted + 1 - SnapshotQueue::kLength);) {
      guard.unlock();
      own.wait(oldest, true);
      guard.lock();
    }
    gathering.number = own.submitted + 1;
    own.under_way.push_back(gathering);
    SnapshotQueue::Request& request = own.queue.requests[own.submitted++ % SnapshotQueue::kLength];
    request.data = source->data();
    request.element_size = source->element_size();
    request.rank = source->dimensions().size();
    request.count = rows.size();
    request.indices_at = std::exchange(indices_at, indices_at + rows.size_bytes());
    request.rows_at = std::exchange(rows_at, rows_at + rows.size() * source->row_bytes());
    request.slot_offset = gathering.slot.offset();
    request.slot_bytes = slot.size();
    std::ranges::copy(source->dimensions(), request.dimensions.begin());
    std::ranges::copy(std::as_bytes(rows), slot.begin() + request.indices_at);
    own.queue.submitted.raise();
  }
  return gathering;
}

void Snapshot::while_waiting(std::function<void(double)> look) {
  const std::scoped_lock guard(parts_->ending);
  parts_->look = std::move(look);
}

void Snapshot::wait(const Gathering& gathering, const std::atomic<bool>* is_abandoned) {
  Parts& own = *parts_;
  own.require_owner();
  own.wait(gathering.number, gathering.bytes < Pool::kWorthAThread, is_abandoned);
  const std::scoped_lock guard(own.adding);
  while (!own.under_way.empty() && own.queue.finished.has_reached(own.under_way.front().number)) {
    own.under_way.pop_front();
  }
}

}  // namespace ringloader
