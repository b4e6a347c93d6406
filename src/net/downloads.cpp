#include "net/downloads.h"

#include <sys/resource.h>
#include <unistd.h>

#include <stdexcept>

namespace ringloader::net {
namespace {

/// Each takes a descriptor.
std::size_t most_in_flight() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::min<std::size_t>(descriptors.rlim_cur / 4, 1024);
}

}  // namespace

struct Downloads::Entry final : Receiver, std::enable_shared_from_this<Entry> {
  enum class State : std::uint8_t { taken, queued, in_flight, ready };

  bool admit(std::size_t bytes) override {
    const std::shared_ptr<Downloads> alive = queue.lock();
    return alive && alive->admit(*this, bytes);
  }
  void receive(Response arrived) override {
    if (const auto alive = queue.lock()) alive->receive(shared_from_this(), std::move(arrived));
  }

  std::weak_ptr<Downloads> queue;
  Request request;
  std::uint64_t number = 0;
  std::atomic<State> state = State::taken;
  std::atomic<bool> is_wanted = false;
  std::function<void()> wake;
  std::size_t known_bytes = 0;
  std::size_t reserved_bytes = 0;
  Response response;
};

Downloads::Downloads(std::shared_ptr<Storage> storage)
    : storage_(std::move(storage)),
      owner_(getpid()),
      throttle_(storage_->in_flight_limit, most_in_flight()) {}

Downloads::~Downloads() {
  if (getpid() == owner_) storage_->release_waiting();
}

std::shared_ptr<Download> Downloads::add(Request request) {
  if (getpid() != owner_) throw std::logic_error("these downloads belong to the parent process");
  const auto entry = std::make_shared<Entry>();
  entry->queue = weak_from_this();
  entry->known_bytes = request.length;
  entry->request = std::move(request);
  auto download = std::make_shared<Download>(shared_from_this(), entry);
  const std::scoped_lock guard(lock_);
  entry->number = added_++;
  enqueue(entry);
  return download;
}

std::size_t Downloads::appetite() {
  const std::scoped_lock guard(lock_);
  return 4 * throttle_.limit();
}

std::size_t Downloads::reserved_bytes() {
  const std::scoped_lock guard(lock_);
  return reserved_bytes_;
}

void Downloads::enqueue(const std::shared_ptr<Entry>& entry) {
  if (entry->is_wanted) return start(entry);
  entry->state = Entry::State::queued;
  queued_.emplace(entry->number, entry);
  start_more();
}

void Downloads::start_more() {
  while (!queued_.empty()) {
    if (in_flight_ >= throttle_.limit()) return throttle_.note_limit_reached();
    const std::shared_ptr<Entry> entry = queued_.begin()->second;
    const std::size_t bytes = entry->known_bytes > 0 ? entry->known_bytes : usual_bytes_;
    if (reserved_bytes_ + bytes > storage_->settings().buffer_bytes) return;
    start(entry);
  }
}

void Downloads::start(const std::shared_ptr<Entry>& entry) {
  queued_.erase(entry->number);
  try {
    storage_->fetch(entry->request, entry);
  } catch (const std::exception& error) {
    entry->response.problem = {Problem::Kind::other, error.what()};
    entry->state = Entry::State::ready;
    ++ready_;
    return;
  }
  entry->state = Entry::State::in_flight;
  ++in_flight_;
  reserve(*entry, entry->known_bytes > 0 ? entry->known_bytes : usual_bytes_);
}

void Downloads::reserve(Entry& entry, std::size_t bytes) {
  reserved_bytes_ += bytes - std::exchange(entry.reserved_bytes, bytes);
}

bool Downloads::admit(Entry& entry, std::size_t bytes) {
  const std::scoped_lock guard(lock_);
  entry.known_bytes = bytes;
  const std::size_t after = reserved_bytes_ - entry.reserved_bytes + bytes;
  if (bytes <= entry.reserved_bytes) return true;
  if (after > storage_->settings().buffer_bytes && !entry.is_wanted) return false;
  reserve(entry, bytes);
  return true;
}

void Downloads::receive(const std::shared_ptr<Entry>& entry, Response response) {
  std::unique_lock guard(lock_);
  --in_flight_;
  const bool is_kept = !entry->has_lost_interest && !response.is_deferred;
  const std::size_t bytes = is_kept ? response.body.bytes().size() : 0;
  reserve(*entry, bytes);
  // Twice the mean leaves room for the odd large file, which would else be cut off and deferred.
  const std::size_t seen = is_kept ? bytes : entry->known_bytes;
  usual_bytes_ = usual_bytes_ == 0 ? 2 * seen : usual_bytes_ - usual_bytes_ / 16 + seen / 8;
  if (is_kept) {
    throttle_.note_response(response.seconds, response.was_throttled);
    storage_->in_flight_limit = throttle_.limit();
    entry->response = std::move(response);
    entry->state = Entry::State::ready;
    ++ready_;
  } else if (!entry->has_lost_interest) {
    enqueue(entry);
  }
  start_more();
  if (entry->state != Entry::State::ready || !entry->is_wanted) return;
  const std::function<void()> wake = entry->wake;
  guard.unlock();
  arrived_.notify_all();
  if (wake) wake();
}

void Downloads::release(Entry& entry) {
  if (entry.state == Entry::State::in_flight) return;
  if (entry.state == Entry::State::queued) queued_.erase(entry.number);
  if (entry.state == Entry::State::ready) --ready_;
  entry.state = Entry::State::taken;
  entry.is_wanted = false;
  reserve(entry, 0);
}

Download::Download(std::shared_ptr<Downloads> queue, std::shared_ptr<Downloads::Entry> entry)
    : queue_(std::move(queue)), entry_(std::move(entry)) {}

Download::~Download() {
  entry_->has_lost_interest = true;
  if (entry_->state == Downloads::Entry::State::taken || getpid() != queue_->owner_) return;
  const std::scoped_lock guard(queue_->lock_);
  queue_->release(*entry_);
}

bool Download::is_ready(const std::function<void()>& wake) {
  using enum Downloads::Entry::State;
  if (entry_->state == ready || entry_->is_wanted) return entry_->state == ready;
  const std::scoped_lock guard(queue_->lock_);
  entry_->wake = wake;
  entry_->is_wanted = true;
  if (entry_->state == ready) return true;
  // With many files ready, this one is a straggler, and more requests would not help.
  if (queue_->ready_ < queue_->throttle_.limit() / 2) queue_->throttle_.note_starving();
  if (entry_->state != in_flight) queue_->start(entry_);
  queue_->start_more();
  return entry_->state == ready;
}

bool Download::wait(std::chrono::nanoseconds timeout) {
  if (getpid() != queue_->owner_) throw std::logic_error("it belongs to the parent process");
  if (is_ready()) return true;
  std::unique_lock guard(queue_->lock_);
  return queue_->arrived_.wait_for(
      guard, timeout, [this] { return entry_->state == Downloads::Entry::State::ready; });
}

Response Download::take() {
  const std::scoped_lock guard(queue_->lock_);
  if (entry_->state != Downloads::Entry::State::ready) throw std::logic_error("it is not ready");
  Response response = std::exchange(entry_->response, {});
  queue_->release(*entry_);
  queue_->start_more();
  return response;
}

void Download::renew() {
  if (entry_->state != Downloads::Entry::State::taken) return;
  const std::scoped_lock guard(queue_->lock_);
  queue_->enqueue(entry_);
}

}  // namespace ringloader::net
