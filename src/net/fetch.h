// One request from start to end: the disk cache, redirects, regions, credentials and retries.
// It keeps itself alive, and one thread at a time works on it.
#pragma once

#include "net/loop.h"
#include "net/storage.h"

namespace ringloader::net {

class Fetch : public std::enable_shared_from_this<Fetch> {
 public:
  Fetch(std::shared_ptr<Storage> storage, Request request, std::shared_ptr<Receiver> receiver);

  void start();

 private:
  [[nodiscard]] DiskCache* cache() const;
  [[nodiscard]] DiskCache::Key key() const;
  void look_in_cache();

  void send(Seconds delay = {});
  Exchange prepare();
  void on_outcome(Outcome outcome);
  void on_fault(const Outcome& outcome);
  void on_body(Outcome outcome);
  void on_refusal(const Outcome& outcome);
  bool follows(const Outcome& outcome);
  bool moves_to_region(const Outcome& outcome);
  bool asks_for_region(Outcome& outcome);
  void retry(Problem problem, int most_retries, Seconds at_least = {});

  void fail(Problem problem);
  void defer();
  void deliver(Response response);
  /// Runs `step`, and fails the request if that throws.
  void guarded(const std::function<void()>& step) noexcept;

  const std::shared_ptr<Storage> storage_;
  const Settings& settings_;
  const Request request_;
  const std::shared_ptr<Receiver> receiver_;

  Clock::time_point began_ = Clock::now();
  std::optional<Response> kept_;  ///< From the cache, until the server has confirmed it.
  std::string url_;               ///< Of the last try.
  std::string redirect_ = request_.redirect;
  Signer signer_;  ///< Of the last try.
  int retries_ = 0;
  int detours_ = 0;  ///< To other URLs, regions and credentials.
  /// A redirect that names no region, while HeadBucket asks for that.
  std::optional<Outcome> vague_redirect_;
  bool is_too_long_ = false;
  bool was_throttled_ = false;
};

}  // namespace ringloader::net
