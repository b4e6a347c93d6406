// What the executors for image files and for shards share.
#pragma once

#include <deque>

#include "api/chain.h"
#include "api/fallback_threads.h"
#include "api/source.h"

namespace ringloader::detail {

/// What both kinds of source have.
struct Images {
  static constexpr int kChannels = 3;

  /// Throws std::invalid_argument for a bad transform or setting.
  Images(transforms::Transform steps, Storage options, const std::vector<std::string>& locations);

  const transforms::Transform transform;
  const Storage storage;
  const bool has_urls;
  const bool uses_s3;
  const std::chrono::system_clock::time_point began = std::chrono::system_clock::now();
};

class ImageExecutor : public BatchExecutor {
 public:
  ImageExecutor(const Images& images, std::size_t count, Resources& resources,
                std::vector<Stream> streams);

  [[nodiscard]] std::size_t window() const override { return resources_.window_for_all_threads(); }
  bool is_ready() override { return orders_.front().error || wait({}); }
  void await() override;
  Made take() override;

 protected:
  struct Sample {
    std::int64_t index = 0;
    std::int64_t target = 0;
    SampleRequest request;  ///< Without a chain. With `contents`, its path is only a name.
  };
  /// `flaws` describe the batch's other samples, which are bad.
  void submit_samples(std::vector<Sample> samples, std::size_t stream,
                      std::vector<std::string> flaws = {});
  void submit_error(std::exception_ptr error);

  /// Call it while waiting for a download.
  void attend();

  std::shared_ptr<net::Downloads> downloads;  ///< Null if all files are local.

 private:
  struct Order {
    Indices indices = {};
    Indices targets = {};
    std::vector<std::string> flaws = {};
    std::exception_ptr error = {};  ///< If there is one, the pipeline has not got it.
  };
  bool wait(std::chrono::nanoseconds timeout);

  Resources& resources_;
  const std::shared_ptr<const TypedChain> chain_;
  Pipeline pipeline_;
  FallbackThreads fallbacks_;
  std::deque<Order> orders_;
  Connection* signed_ = nullptr;  ///< If some are on S3.
};

}  // namespace ringloader::detail
