#include "net/loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <system_error>
#include <unordered_map>

#include "net/threads.h"
#include "net/transfer.h"

namespace ringloader::net {
namespace {

/// Held while libcurl runs. A fork then leaves no lock of the TLS library locked in the child, and
/// nothing runs in that library while an exiting process cleans it up.
std::mutex& library_lock() {
  static std::mutex* const lock = [] {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    const auto unlock = [] { library_lock().unlock(); };
    pthread_atfork([] { library_lock().lock(); }, unlock, unlock);
    std::atexit([] { library_lock().lock(); });
    return new std::mutex();
  }();
  return *lock;
}

/// Busy or idle, of all loaders. The other descriptors are the user's.
long most_connections() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return static_cast<long>(std::clamp<rlim_t>(descriptors.rlim_cur / 2, 1, 4096));
}

struct Order {
  std::function<Exchange()> prepare;
  std::function<void(Outcome)> finish;
  std::unique_ptr<Transfer> transfer = {};
  Outcome outcome = {};
};

class Loop {
 public:
  void add(Clock::time_point due, Order order) {
    const std::scoped_lock guard(lock_);
    if (multi_ == nullptr) start();
    const bool is_first = waiting_.empty() || due < waiting_.begin()->first;
    waiting_.emplace(due, std::move(order));
    if (is_first && !is_own_thread) eventfd_write(bell_, 1);
  }

 private:
  static inline thread_local bool is_own_thread = false;

  void start() {
    library_lock();
    if (poll_ < 0) poll_ = epoll_create1(EPOLL_CLOEXEC);
    if (bell_ < 0) bell_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (poll_ < 0 || bell_ < 0) throw std::system_error(errno, std::generic_category());
    watch(bell_, CURL_POLL_IN);

    const curl_socket_callback on_socket = [](CURL*, int socket, int what, void* self, void*) {
      static_cast<Loop*>(self)->watch(socket, what);
      return 0;
    };
    const curl_multi_timer_callback on_timer = [](CURLM*, long wait, void* self) {
      static_cast<Loop*>(self)->timer_ =
          wait < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::milliseconds(wait);
      return 0;
    };
    std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi(curl_multi_init(), curl_multi_cleanup);
    if (!multi) throw std::bad_alloc();
    curl_multi_setopt(multi.get(), CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi.get(), CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi.get(), CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(multi.get(), CURLMOPT_TIMERDATA, this);
    curl_multi_setopt(multi.get(), CURLMOPT_MAXCONNECTS, most_connections());
    curl_multi_setopt(multi.get(), CURLMOPT_MAX_TOTAL_CONNECTIONS, most_connections());
    start_thread("ringloader-net", [this] { serve(); });
    multi_ = multi.release();
  }

  void watch(int socket, int what) const {
    epoll_event event{};
    event.data.fd = socket;
    event.events = (what & CURL_POLL_IN ? EPOLLIN : 0U) | (what & CURL_POLL_OUT ? EPOLLOUT : 0U);
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(poll_, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(poll_, EPOLL_CTL_ADD, socket, &event) != 0) {
      epoll_ctl(poll_, EPOLL_CTL_MOD, socket, &event);
    }
  }

  int milliseconds_to_wait() {
    const std::scoped_lock guard(lock_);
    const auto due = waiting_.empty() ? timer_ : std::min(timer_, waiting_.begin()->first);
    if (due == Clock::time_point::max()) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now());
    return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 1000));
  }

  std::vector<Order> due_orders() {
    const std::scoped_lock guard(lock_);
    const auto end = waiting_.upper_bound(Clock::now());
    std::vector<Order> due;
    for (auto at = waiting_.begin(); at != end; ++at) due.push_back(std::move(at->second));
    waiting_.erase(waiting_.begin(), end);
    return due;
  }

  void begin(Order order) {
    order.transfer = std::make_unique<Transfer>(order.prepare());
    CURL* const handle = order.transfer->handle();
    CURLcode code = order.transfer->prepare();
    if (code == CURLE_OK && curl_multi_add_handle(multi_, handle) != CURLM_OK) {
      code = CURLE_OUT_OF_MEMORY;
    }
    if (code == CURLE_OK) {
      running_.emplace(handle, std::move(order));
    } else {
      end(std::move(order), code);
    }
  }

  void end(Order order, CURLcode code) {
    order.outcome = order.transfer->finish(code);
    order.transfer.reset();
    ended_.push_back(std::move(order));
  }

  void act(std::span<const epoll_event> events) {
    int count = 0;
    for (const epoll_event& event : events) {
      eventfd_t rung = 0;
      if (event.data.fd == bell_) {
        eventfd_read(bell_, &rung);
      } else {
        const int mask = (event.events & ~EPOLLOUT ? CURL_CSELECT_IN : 0) |
                         (event.events & EPOLLOUT ? CURL_CSELECT_OUT : 0);
        curl_multi_socket_action(multi_, event.data.fd, mask, &count);
      }
    }
    for (Order& order : due_orders()) begin(std::move(order));
    if (timer_ <= Clock::now()) {
      timer_ = Clock::time_point::max();
      curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &count);
    }
    while (const CURLMsg* const message = curl_multi_info_read(multi_, &count)) {
      CURL* const handle = message->easy_handle;
      const CURLcode code = message->data.result;
      curl_multi_remove_handle(multi_, handle);
      end(std::move(running_.extract(handle).mapped()), code);
    }
  }

  void serve() {
    is_own_thread = true;
    std::array<epoll_event, 64> events{};
    while (true) {
      const int count = epoll_wait(poll_, events.data(), events.size(), milliseconds_to_wait());
      {
        const std::scoped_lock guard(library_lock());
        act(std::span(events).first(std::max(count, 0)));
      }
      for (Order& order : std::exchange(ended_, {})) order.finish(std::move(order.outcome));
    }
  }

  std::mutex lock_;
  std::multimap<Clock::time_point, Order> waiting_;

  // The rest is the thread's, once it runs.
  int poll_ = -1;
  int bell_ = -1;
  CURLM* multi_ = nullptr;
  Clock::time_point timer_ = Clock::time_point::max();
  std::unordered_map<CURL*, Order> running_;
  std::vector<Order> ended_;
};

}  // namespace

void exchange(Seconds delay, std::function<Exchange()> prepare,
              std::function<void(Outcome)> finish) {
  const auto due = Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
  of_this_process<Loop>().add(due, {std::move(prepare), std::move(finish)});
}

}  // namespace ringloader::net
