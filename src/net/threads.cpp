#include "net/threads.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "io/own_thread.h"

namespace ringloader::net {
namespace {

class DiskThreads {
 public:
  void run(std::function<void()> task) {
    const std::scoped_lock guard(lock_);
    if (threads_ < kMostThreads && idle_ <= tasks_.size()) {
      try {
        start_thread("ringloader-disk", [this] { serve(); });
        ++threads_;
      } catch (const std::system_error&) {
        if (threads_ == 0) throw;
      }
    }
    tasks_.push_back(std::move(task));
    changed_.notify_one();
  }

 private:
  static constexpr int kMostThreads = 8;

  void serve() {
    while (true) {
      std::unique_lock guard(lock_);
      ++idle_;
      changed_.wait(guard, [this] { return !tasks_.empty(); });
      --idle_;
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      guard.unlock();
      task();
    }
  }

  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int threads_ = 0;
  std::size_t idle_ = 0;
};

}  // namespace

void start_thread(const char* name, std::function<void()> body) {
  std::thread([name, body = std::move(body)] {
    prepare_own_thread(name);
    body();
  }).detach();
}

void run_beside(std::function<void()> task) { of_this_process<DiskThreads>().run(std::move(task)); }

}  // namespace ringloader::net
