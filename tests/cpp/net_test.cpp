// The parts of the network layer that need no server of another's make.
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "net/downloads.h"
#include "net/s3.h"
#include "net/url.h"

namespace ringloader::net {
namespace {

TEST(Url, SecretsAreRedacted) {
  EXPECT_EQ(redacted("https://me:p@ss@host:1/a=b?id=7&X-Amz-Credential=k#access_token=t"),
            "https://host:1/a=b?id=7&X-Amz-Credential=...#access_token=...");
  EXPECT_EQ(redacted("s3://key:12/secret@bucket/a@b"), "s3://bucket/a@b");
  EXPECT_EQ(redacted("http://me:a/b@host/c?jwt=d"), "http://host/c?jwt=...");
  EXPECT_EQ(redacted("http://host:80/a@2x.png"), "http://host:80/a@2x.png");
  EXPECT_EQ(redacted("http://[::1]/a@2x.png"), "http://[::1]/a@2x.png");
  EXPECT_EQ(redacted("s3://bucket/a?key=b"), "s3://bucket/a?key=b");
  EXPECT_EQ(redacted("folder/a?key=b"), "folder/a?key=b");
}

TEST(Url, AnOriginHasTheSchemeAndThePortButNoUser) {
  EXPECT_EQ(origin_of("HTTP://home:80@Other:81?a/b"), "http://other:81");
}

TEST(Url, DecodingUndoesEncoding) {
  std::string all(256, '\0');
  for (int byte = 0; byte < 256; ++byte) all[byte] = static_cast<char>(byte);
  EXPECT_EQ(percent_decoded(percent_encoded(all)), all);
  EXPECT_EQ(percent_decoded("a+b%2Bc%2"), "a b+c%2");
}

TEST(S3, ABucketIsAHostOnAwsUnlessItsNameForbidsThat) {
  const auto url = [](const char* object, const char* region, const char* endpoint = "") {
    return S3Object(object).http_url(endpoint, region, Addressing::automatic);
  };
  EXPECT_EQ(url("s3://b-1/a b/c+d", "eu-west-1"),
            "https://b-1.s3.eu-west-1.amazonaws.com/a%20b/c%2Bd");
  EXPECT_EQ(url("s3://b.c/a", "us-east-1"), "https://s3.us-east-1.amazonaws.com/b.c/a");
  EXPECT_EQ(url("s3://b", "cn-north-1"), "https://b.s3.cn-north-1.amazonaws.com.cn/");
  EXPECT_EQ(url("s3://b/a", "auto", "http://127.0.0.1:9/"), "http://127.0.0.1:9/b/a");
}

TEST(S3, TheAddressingStyleDecidesUnlessTheEndpointIsAnAddress) {
  const auto url = [](const char* style, const char* endpoint) {
    return S3Object("s3://b/a").http_url(endpoint, "auto", addressing_named(style));
  };
  EXPECT_EQ(url("virtual", "https://3.example.com:9/x"), "https://b.3.example.com:9/x/a");
  EXPECT_EQ(url("virtual", "http://127.0.0.1:9"), "http://127.0.0.1:9/b/a");
  EXPECT_EQ(url("virtual", "http://[::1]/"), "http://[::1]/b/a");
  EXPECT_EQ(url("auto", "https://example.com"), "https://example.com/b/a");
  EXPECT_EQ(url("path", ""), "https://s3.auto.amazonaws.com/b/a");
  EXPECT_THROW(addressing_named("host"), std::invalid_argument);
}

TEST(S3, XmlEntitiesAreResolved) {
  EXPECT_EQ(xml_text("<KeyCount>1</KeyCount><Key>&lt;a&amp;&#34;&#x41;&b</Key>", "Key"),
            "<a&\"A&b");
  EXPECT_EQ(xml_text("<Error><Code>Whole</Code><Mess", "Code"), "Whole");
}

struct Conditions {
  double seconds = 0.03;
  bool starves = true;
  std::size_t throttled_one_in = 0;
};

std::size_t after_a_round(Throttle& throttle, Conditions conditions) {
  throttle.note_limit_reached();
  if (conditions.starves) throttle.note_starving();
  for (std::size_t left = throttle.limit(); left > 0; --left) {
    const std::size_t period = conditions.throttled_one_in;
    throttle.note_response(conditions.seconds, period > 0 && left % period == 0);
  }
  return throttle.limit();
}

TEST(Throttle, ItGrowsOnlyWhileTheConsumerWaits) {
  Throttle throttle(0, 200);
  EXPECT_EQ(after_a_round(throttle, {}), 32);
  EXPECT_EQ(after_a_round(throttle, {}), 64);
  EXPECT_EQ(after_a_round(throttle, {.starves = false}), 64);
  EXPECT_EQ(after_a_round(throttle, {.throttled_one_in = 20}), 128);
  EXPECT_EQ(after_a_round(throttle, {}), 200);
}

TEST(Throttle, ItSinksWhenTheServerSlowsDownOrPushesBack) {
  Throttle throttle(128, 200);
  after_a_round(throttle, {});
  EXPECT_EQ(after_a_round(throttle, {.seconds = 0.2}), 112);
  EXPECT_EQ(after_a_round(throttle, {.throttled_one_in = 2}), 56);
  for (int round = 0; round < 10; ++round) after_a_round(throttle, {.throttled_one_in = 1});
  EXPECT_EQ(throttle.limit(), 2);
}

/// Answers GET /N with N bytes, each time on a new connection.
class Server {
 public:
  Server() {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    EXPECT_EQ(bind(listener_, generic, size) | listen(listener_, 256), 0);
    getsockname(listener_, generic, &size);
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/";
    thread_ = std::thread([this] { serve(); });
  }
  ~Server() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  std::string url;

 private:
  void serve() const {
    for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
      std::string request(4096, '\0');
      if (recv(client, request.data(), request.size(), 0) <= 0) continue;
      const std::size_t size = std::stoul(request.substr(5));
      const std::string answer =
          "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: " + std::to_string(size) +
          "\r\n\r\n" + std::string(size, 'x');
      send(client, answer.data(), answer.size(), MSG_NOSIGNAL);
    }
  }

  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  std::thread thread_;
};

std::shared_ptr<Downloads> downloads_within(std::size_t bytes) {
  setenv("no_proxy", "*", 1);  // NOLINT(concurrency-mt-unsafe)
  Settings settings;
  settings.timeout = settings.deadline = 60;
  settings.max_bytes = 1 << 20;
  settings.buffer_bytes = bytes;
  return std::make_shared<Downloads>(std::make_shared<Storage>(settings));
}

TEST(Downloads, OnlyTheAwaitedFileGoesBeyondTheBound) {
  const Server server;
  constexpr std::size_t kBound = 50'000;
  const auto size_of = [](std::size_t number) {
    return number * 7919 % (number % 9 ? 9000 : 90000);
  };
  const auto queue = downloads_within(kBound);
  std::vector<std::shared_ptr<Download>> files(200);
  for (std::size_t i = 0; i < files.size(); ++i) {
    files[i] = queue->add({server.url + std::to_string(size_of(i))});
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    ASSERT_TRUE(files[i]->wait(std::chrono::seconds(60)));
    EXPECT_EQ(files[i]->take().body.bytes().size(), size_of(i));
    EXPECT_LE(queue->reserved_bytes(), kBound);
  }
  EXPECT_EQ(queue->reserved_bytes(), 0);
}

TEST(Downloads, FilesMayBeDroppedAndRenewedAtAnyTime) {
  const Server server;
  for (int round = 0; round < 20; ++round) {
    const auto queue = downloads_within(20'000);
    std::vector<std::shared_ptr<Download>> files(50);
    for (auto& file : files) file = queue->add({server.url + "3000"});
    const std::shared_ptr<Download> kept = files[round];
    files.clear();
    for (int time = 0; time < 2; ++time, kept->renew()) {
      ASSERT_TRUE(kept->wait(std::chrono::seconds(60)));
      EXPECT_EQ(kept->take().body.bytes().size(), 3000);
    }
  }
}

}  // namespace
}  // namespace ringloader::net
