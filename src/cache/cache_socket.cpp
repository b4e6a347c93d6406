#include "cache/cache_socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <mutex>
#include <set>

#include "io/own_thread.h"

namespace ringloader {
namespace {

using namespace std::chrono_literals;

/// Descriptors that a forked child closes. It would hold the name, and answer nobody.
class OwnDescriptors {
 public:
  static OwnDescriptors& all() {
    static OwnDescriptors* const one = [] {
      pthread_atfork([] { all().lock_.lock(); }, [] { all().lock_.unlock(); },
                     [] {
                       for (const int descriptor : all().open_) ::close(descriptor);
                       all().open_.clear();
                       all().lock_.unlock();
                     });
      return new OwnDescriptors;
    }();
    return *one;
  }

  int add(int descriptor) {
    const std::scoped_lock guard(lock_);
    if (descriptor >= 0) open_.insert(descriptor);
    return descriptor;
  }
  void close(int descriptor) {
    const std::scoped_lock guard(lock_);
    if (open_.erase(descriptor) > 0) ::close(descriptor);
  }
  /// The number cannot be closed and reused meanwhile.
  void shut_down(const std::atomic<int>& socket) {
    const std::scoped_lock guard(lock_);
    shutdown(socket, SHUT_RDWR);
  }

 private:
  std::mutex lock_;
  std::set<int> open_;
};

bool is_own_user(int connection) {
  constexpr uid_t kUnmapped = 65534;  // What any user from outside this namespace looks like.
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid() && peer.uid != kUnmapped;
}

/// One byte, with the listening socket and the memory attached.
class Message {
 public:
  using Descriptors = std::array<int, 2>;

  static void send(int connection, Descriptors descriptors) {
    Message message;
    *message.control() = {CMSG_LEN(sizeof descriptors), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(message.control()), descriptors.data(), sizeof descriptors);
    sendmsg(connection, &message.header_, MSG_NOSIGNAL);
  }

  /// Each is -1 if it did not come.
  static Descriptors receive(int connection) {
    Message message;
    Descriptors descriptors{-1, -1};
    if (recvmsg(connection, &message.header_, MSG_CMSG_CLOEXEC) == 1 &&
        message.header_.msg_controllen > 0) {
      const std::size_t bytes = message.control()->cmsg_len - CMSG_LEN(0);
      std::memcpy(descriptors.data(), CMSG_DATA(message.control()),
                  std::min(bytes, sizeof descriptors));
    }
    return descriptors;
  }

 private:
  Message() {
    header_.msg_iov = &data_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = control_.size();
  }
  cmsghdr* control() { return reinterpret_cast<cmsghdr*>(control_.data()); }

  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control_{};
  msghdr header_{};
};

}  // namespace

std::unique_ptr<CacheSocket> CacheSocket::join(const std::string& name, int memory) {
  sockaddr_un address{AF_UNIX, {}};
  const auto length =
      static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                             name.copy(&address.sun_path[1], sizeof address.sun_path - 1));
  const auto* const where = reinterpret_cast<const sockaddr*>(&address);
  OwnDescriptors& own = OwnDescriptors::all();
  const auto holding = [&](int listener, int offered) -> std::unique_ptr<CacheSocket> {
    std::unique_ptr<CacheSocket> joined(new CacheSocket(listener, offered));
    if (listener < 0 || offered < 0 || joined->stop_ < 0) return nullptr;
    joined->thread_ = std::make_unique<std::thread>(&CacheSocket::serve, joined.get());
    return joined;
  };

  // A holder may be just beginning to listen, or ending.
  for (const auto deadline = std::chrono::steady_clock::now() + 2s;
       std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(1ms)) {
    const int socket = own.add(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (bind(socket, where, length) == 0 && listen(socket, SOMAXCONN) == 0) {
      return holding(socket, own.add(fcntl(memory, F_DUPFD_CLOEXEC, 0)));
    }
    const bool is_taken = errno == EADDRINUSE;
    const bool is_connected = is_taken && connect(socket, where, length) == 0;
    const bool is_foreign = is_connected && !is_own_user(socket);
    pollfd answer{socket, POLLIN, 0};
    const auto [listener, offered] = is_connected && !is_foreign && poll(&answer, 1, 1000) == 1
                                         ? Message::receive(socket)
                                         : Message::Descriptors{-1, -1};
    own.close(socket);
    if (listener >= 0) return holding(own.add(listener), own.add(offered));
    if (!is_taken || is_foreign) break;
  }
  return nullptr;
}

CacheSocket::CacheSocket(int listener, int memory)
    : owner_(getpid()),
      listener_(listener),
      memory_(memory),
      stop_(OwnDescriptors::all().add(eventfd(0, EFD_CLOEXEC))) {}

CacheSocket::~CacheSocket() {
  if (getpid() != owner_) {
    [[maybe_unused]] const auto* leaked = thread_.release();
    return;
  }
  if (thread_) {
    eventfd_write(stop_, 1);
    thread_->join();
  }
  for (const int descriptor : {listener_.load(), memory_, stop_}) {
    OwnDescriptors::all().close(descriptor);
  }
}

void CacheSocket::withdraw() const { OwnDescriptors::all().shut_down(listener_); }

void CacheSocket::serve() {
  prepare_own_thread("ringloader-rank");
  std::array<pollfd, 2> events{{{listener_, POLLIN, 0}, {stop_, POLLIN, 0}}};
  while (poll(events.data(), events.size(), -1) < 0 ||
         (events[0].revents == POLLIN && events[1].revents == 0)) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection < 0) {  // Another process took it, or this one is out of descriptors.
      std::this_thread::sleep_for(1ms);
      continue;
    }
    if (is_own_user(connection)) Message::send(connection, {listener_, memory_});
    close(connection);
  }
  OwnDescriptors::all().close(listener_.exchange(-1));
}

}  // namespace ringloader
