#include "net/fetch.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <random>

#include "net/s3.h"
#include "net/threads.h"
#include "net/url.h"

namespace ringloader::net {
namespace {

using Kind = Problem::Kind;

constexpr int kMostDetours = 10;
constexpr Seconds kLongestQuotaWait{600};
constexpr int kRetriesOfAStranger = 2;
constexpr std::size_t kLongestListing = std::size_t{64} << 20;

/// It tells a server that is restarting from a wrong address. Forked children inherit it.
std::atomic<bool>& has_answered(const std::string& url) {
  static std::array<std::atomic<bool>, 1 << 14> origins{};
  return origins[std::hash<std::string>()(origin_of(url)) % origins.size()];
}

Seconds backoff(int retries) {
  thread_local std::minstd_rand jitter(Clock::now().time_since_epoch().count());
  const double longest = std::min(0.025 * std::exp2(retries), 5.0);
  return Seconds(longest * std::uniform_real_distribution(0.5, 1.0)(jitter));
}

bool is_among(const std::string& code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

/// A server may quote what it was sent.
std::string without(const Credentials& credentials, std::string text) {
  for (const std::string* secret :
       {&credentials.token, &credentials.secret_key, &credentials.access_key}) {
    for (std::size_t at = 0; !secret->empty() && (at = text.find(*secret, at)) != text.npos;) {
      text.replace(at, secret->size(), "...");
      at += 3;
    }
  }
  return text;
}

/// Of "bytes first-last/total".
std::optional<std::array<std::uint64_t, 3>> range_in(std::string_view header) {
  std::array<std::uint64_t, 3> numbers{};
  for (std::uint64_t& number : numbers) {
    header.remove_prefix(std::min(header.find_first_of("0123456789"), header.size()));
    const auto [end, error] = std::from_chars(header.data(), header.data() + header.size(), number);
    if (error != std::errc()) return std::nullopt;
    header.remove_prefix(end - header.data());
  }
  return numbers;
}

std::string describe(long status) {
  const char* const name = status == 401   ? " Unauthorized"
                           : status == 403 ? " Forbidden"
                           : status == 404 ? " Not Found"
                           : status == 429 ? " Too Many Requests"
                           : status == 503 ? " Service Unavailable"
                                           : "";
  return "HTTP " + std::to_string(status) + name;
}

}  // namespace

Fetch::Fetch(std::shared_ptr<Storage> storage, Request request, std::shared_ptr<Receiver> receiver)
    : storage_(std::move(storage)),
      settings_(storage_->settings()),
      request_(std::move(request)),
      receiver_(std::move(receiver)) {}

void Fetch::start() {
  if (cache() == nullptr) return send();
  run_beside([self = shared_from_this()] { self->guarded([&] { self->look_in_cache(); }); });
}

void Fetch::guarded(const std::function<void()>& step) noexcept {
  try {
    step();
  } catch (const std::exception& error) {
    fail({Kind::other, error.what()});
  }
}

// The disk cache.

DiskCache* Fetch::cache() const {
  return storage_->cache_ && request_.query.empty() ? &*storage_->cache_ : nullptr;
}

DiskCache::Key Fetch::key() const {
  const std::string part =
      "\n" + std::to_string(request_.offset) + "+" + std::to_string(request_.length);
  DiskCache::Key key{redacted(request_.url) + part, request_.url + part};
  if (is_s3(request_.url)) {
    key.whole += "\n" + settings_.endpoint;
  } else {
    for (const std::string& header : settings_.headers) key.whole += "\n" + header;
  }
  return key;
}

void Fetch::look_in_cache() {
  bool is_deferred = false;
  auto hit = cache()->find(key(), [&](std::size_t bytes) {
    if (bytes > settings_.max_bytes) return false;
    is_deferred = receiver_->has_lost_interest || !receiver_->admit(bytes);
    return !is_deferred;
  });
  if (is_deferred) return defer();
  if (hit && hit->is_confirmed) return deliver(std::move(hit->response));
  if (hit && !hit->response.validator.empty()) kept_ = std::move(hit->response);
  began_ = Clock::now();
  send();
}

// The network.

void Fetch::send(Seconds delay) {
  const std::shared_ptr<Fetch> self = shared_from_this();
  exchange(
      delay, [self] { return self->prepare(); },
      [self](Outcome outcome) { self->guarded([&] { self->on_outcome(std::move(outcome)); }); });
}

Exchange Fetch::prepare() {
  Exchange exchange;
  std::string home = request_.url;
  if (is_s3(request_.url)) {
    S3Object object(request_.url);
    if (!vague_redirect_) signer_ = storage_->signer_for(object.bucket);
    const bool is_valid = object.flaw() == nullptr;
    if (vague_redirect_) object.key.clear();
    home =
        is_valid ? object.http_url(settings_.endpoint, signer_.region, settings_.addressing) : "";
    if (is_valid && !vague_redirect_ && !request_.query.empty()) home += "?" + request_.query;
  }
  url_ = redirect_.empty() ? home : redirect_;
  exchange.url = as_sent(url_);
  exchange.is_head = vague_redirect_.has_value();
  const bool is_at_home = origin_of(url_) == origin_of(home);
  if (is_at_home && !is_s3(request_.url)) exchange.headers = settings_.headers;
  if (is_at_home && !signer_.credentials.access_key.empty()) {
    Unsigned request{exchange.is_head ? "HEAD" : "GET", exchange.url, {}};
    if (settings_.requester_pays) request.headers.emplace_back("x-amz-request-payer: requester");
    exchange.headers =
        signed_headers(std::move(request), signer_, std::chrono::system_clock::now());
  }
  if (request_.length > 0 && !exchange.is_head) {
    exchange.headers.push_back("Range: bytes=" + std::to_string(request_.offset) + "-" +
                               std::to_string(request_.offset + request_.length - 1));
  }
  if (kept_ && !exchange.is_head) exchange.headers.push_back(kept_->validator);

  exchange.authorities = storage_->authorities_;
  exchange.timeout = Seconds(settings_.timeout);
  exchange.time_left = Seconds(settings_.deadline) - (Clock::now() - began_);
  exchange.is_cancelled = [this] { return receiver_->has_lost_interest.load(); };
  exchange.admit = [this](std::uint64_t bytes) {
    is_too_long_ = bytes > (request_.query.empty() ? settings_.max_bytes : kLongestListing);
    return !is_too_long_ && receiver_->admit(bytes);
  };
  return exchange;
}

void Fetch::on_outcome(Outcome outcome) {
  if (outcome.fault != Outcome::Fault::none) return on_fault(outcome);
  has_answered(url_) = true;
  if (std::optional<Outcome> vague = std::exchange(vague_redirect_, std::nullopt)) {
    if (outcome.bucket_region.empty() && (outcome.status >= 500 || outcome.status == 429)) {
      return on_refusal(outcome);  // Which tries again, and then asks again.
    }
    storage_->note_region(S3Object(request_.url).bucket, outcome.bucket_region);
    outcome = std::move(*vague);
  }
  if (outcome.status == 200 || (outcome.status == 206 && request_.length > 0)) {
    return on_body(std::move(outcome));
  }
  if (outcome.status == 304 && kept_) {
    kept_->seconds = outcome.taken.count();
    return run_beside([self = shared_from_this()] {
      self->cache()->confirm(self->key());
      self->deliver(std::move(self->kept_).value_or(Response()));
    });
  }
  if (outcome.status == 416 && request_.offset == 0) return deliver({});  // The file is empty.
  if (moves_to_region(outcome) || asks_for_region(outcome) || follows(outcome)) return;
  if (!redirect_.empty() && redirect_ == request_.redirect && detours_++ == 0) {
    redirect_.clear();
    return send();
  }
  on_refusal(outcome);
}

void Fetch::on_fault(const Outcome& outcome) {
  using enum Outcome::Fault;
  if (is_too_long_) {
    return fail({Kind::other, "the response is longer than the limit, max_bytes=" +
                                  std::to_string(settings_.max_bytes)});
  }
  if (outcome.fault == stopped) return defer();
  if (url_.empty()) return fail({Kind::other, S3Object(request_.url).flaw()});
  const std::string cause = origin_of(url_) + ": " + outcome.cause;
  if (outcome.fault == lasting) return fail({Kind::other, cause});
  const int patience = outcome.fault == broken ? 2 * kRetriesOfAStranger : kRetriesOfAStranger;
  was_throttled_ |= outcome.fault == timed_out;
  retry({outcome.fault == timed_out ? Kind::timed_out : Kind::unreachable, cause},
        has_answered(url_) ? settings_.retries : std::min(settings_.retries, patience));
}

void Fetch::on_body(Outcome outcome) {
  const auto response = std::make_shared<Response>();
  const std::uint64_t size = response->total = outcome.body.bytes().size();
  if (outcome.status == 206) {
    const auto range = range_in(outcome.content_range);
    if (!range || (*range)[0] != request_.offset || (*range)[2] <= request_.offset ||
        size != std::min(request_.length, (*range)[2] - request_.offset)) {
      return retry({Kind::other, "the server sends another range than it was asked for"},
                   std::min(settings_.retries, kRetriesOfAStranger));
    }
    response->total = (*range)[2];
  } else if (request_.offset > 0) {
    return fail({Kind::other, "the server sends the whole file in place of a later part"});
  }
  response->body = std::move(outcome.body);
  response->seconds = outcome.taken.count();
  response->redirect = redirect_;
  if (!outcome.etag.empty()) {
    response->validator = "If-None-Match: " + outcome.etag;
  } else if (!outcome.last_modified.empty()) {
    response->validator = "If-Modified-Since: " + outcome.last_modified;
  }
  if (cache() == nullptr) return deliver(std::move(*response));
  run_beside([self = shared_from_this(), response] {
    self->cache()->store(self->key(), *response);
    self->deliver(std::move(*response));
  });
}

bool Fetch::moves_to_region(const Outcome& outcome) {
  if (!is_s3(request_.url) || !redirect_.empty() || outcome.status >= 500) return false;
  const std::string bucket = S3Object(request_.url).bucket;
  const std::string named =
      outcome.bucket_region.empty() ? xml_text(outcome.text, "Region") : outcome.bucket_region;
  if (is_region(named)) storage_->note_region(bucket, named);
  // Another request may have learnt it meanwhile.
  if (storage_->signer_for(bucket).region == signer_.region || ++detours_ > kMostDetours)
    return false;
  send();
  return true;
}

bool Fetch::asks_for_region(Outcome& outcome) {
  const std::string code = xml_text(outcome.text, "Code");
  const bool is_elsewhere =
      outcome.status == 301 || outcome.status == 302 || outcome.status == 307 ||
      is_among(code, {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"});
  if (!is_s3(request_.url) || !redirect_.empty() || !is_elsewhere ||
      storage_->has_noted_region(S3Object(request_.url).bucket)) {
    return false;
  }
  vague_redirect_ = std::move(outcome);
  send();
  return true;
}

bool Fetch::follows(const Outcome& outcome) {
  const std::string& target = outcome.redirect;
  if (outcome.status / 100 != 3 || target.empty()) return false;
  if (!is_url(target) || is_s3(target) || (is_https(url_) && !is_https(target))) {
    fail({Kind::other, "it redirects to " + origin_of(target) + ", which is less safe"});
  } else if (++detours_ > kMostDetours) {
    fail({Kind::other, "it redirects over and over"});
  } else {
    redirect_ = target;
    send();
  }
  return true;
}

void Fetch::on_refusal(const Outcome& outcome) {
  const long status = outcome.status;
  const std::string code = is_s3(request_.url) ? xml_text(outcome.text, "Code") : "";
  Problem problem{status == 404 || status == 410   ? Kind::missing
                  : status == 401 || status == 403 ? Kind::forbidden
                                                   : Kind::other,
                  describe(status)};
  if (!code.empty()) {
    const std::string text = code + ": " + xml_text(outcome.text, "Message");
    problem.cause += " (" + without(signer_.credentials, text).substr(0, 300) + ")";
  }
  if (!redirect_.empty()) problem.cause += " after a redirect to " + origin_of(redirect_);
  if (is_s3(request_.url) && signer_.credentials.access_key.empty() && status == 403) {
    problem.cause += ", to a request without credentials";
  }

  if ((status >= 500 && status != 501) || status == 429 || status == 408 ||
      code == "RequestTimeout") {
    was_throttled_ |= status == 429 || status == 503;
    if (status == 429 && outcome.quota_renews_in > Seconds() &&
        outcome.quota_renews_in <= kLongestQuotaWait) {
      // Such a quota is for minutes, and asking earlier cannot help.
      began_ += std::chrono::duration_cast<Clock::duration>(outcome.quota_renews_in);
      return retry(std::move(problem), settings_.retries, outcome.quota_renews_in);
    }
    return retry(std::move(problem), settings_.retries, outcome.retry_after);
  }
  const bool is_stale = is_among(code, {"ExpiredToken", "TokenRefreshRequired", "InvalidToken",
                                        "InvalidTokenId", "InvalidAccessKeyId"});
  if (!is_stale) return fail(std::move(problem));
  problem.kind = Kind::forbidden;
  if (++detours_ > kMostDetours || receiver_->has_lost_interest) return fail(std::move(problem));
  storage_->await_credentials(
      signer_.credentials, [self = shared_from_this(), problem](bool are_new) {
        self->began_ = Clock::now();
        self->guarded([&] { are_new ? self->send() : self->fail(problem); });
      });
}

void Fetch::retry(Problem problem, int most_retries, Seconds at_least) {
  const Seconds delay = std::max(backoff(retries_), std::min(at_least, Seconds(1e6)));
  const bool is_late = Clock::now() - began_ + delay > Seconds(settings_.deadline);
  if (retries_ < most_retries && !is_late) {
    ++retries_;
    redirect_.clear();  // It may have been a signed one that has expired.
    detours_ = 0;
    return send(delay);
  }
  if (retries_ > 0) problem.cause += ", at the last of " + std::to_string(retries_ + 1) + " tries";
  if (is_late) problem = {Kind::timed_out, problem.cause + ", and the deadline has come"};
  fail(std::move(problem));
}

void Fetch::fail(Problem problem) {
  Response response;
  response.problem = std::move(problem);
  deliver(std::move(response));
}

void Fetch::defer() {
  Response response;
  response.is_deferred = true;
  deliver(std::move(response));
}

void Fetch::deliver(Response response) {
  response.was_throttled = was_throttled_;
  receiver_->receive(std::move(response));
}

}  // namespace ringloader::net
