#include "ring/producer.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <new>
#include <thread>

#include "ring/segment.h"

namespace ringloader {

ProducerView::ProducerView(const SharedFile& file, std::uint64_t offset, std::size_t bytes)
    : file_(&file), offset_(offset), region_(map(file, offset, round_up_to_pages(bytes))) {}

std::span<std::byte> ProducerView::bytes() const {
  return {static_cast<std::byte*>(region_.get_address()), region_.get_size()};
}

void ProducerView::prepare(std::size_t bytes) {
  const std::size_t end = std::min(round_up_to_pages(bytes), region_.get_size());
  if (end <= prepared_) return;
  touch_pages(this->bytes().subspan(prepared_, end - prepared_));
  prepared_ = end;
}

void ProducerView::detach(std::size_t bytes) {
  const auto used = this->bytes().first(std::min(round_up_to_pages(bytes), region_.get_size()));
  if (used.empty()) return;
  if (!file_->remap(used, offset_, SharedFile::Sharing::copy_on_write)) throw std::bad_alloc();
  copy_pages_now(used);
}

void exit_with(pid_t pid, int socket) {
  constexpr int kPidfdOpen = 434;  // Since Linux 5.3. Without it, poll ignores the -1.
  const std::array<pollfd, 2> watched{{{static_cast<int>(syscall(kPidfdOpen, pid, 0)), POLLIN, 0},
                                       {fcntl(socket, F_DUPFD_CLOEXEC, 0), 0, 0}}};
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::thread([watched = watched]() mutable {
    const auto is_invalid = [](pollfd entry) { return (entry.revents & POLLNVAL) != 0; };
    while (poll(watched.data(), watched.size(), -1) < 0) {
    }
    if (std::ranges::any_of(watched, is_invalid)) return;  // Someone closed all descriptors.
    // An idle worker ends by itself. A trainer that lives gives a busy one five seconds, as stock
    // does, and then ends it.
    constexpr int kPatienceMs = 10'000;
    if (poll(watched.data(), 1, kPatienceMs) > 0)
      std::this_thread::sleep_for(std::chrono::seconds(2));
    _exit(1);
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace ringloader
