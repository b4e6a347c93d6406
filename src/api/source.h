// What a loader needs of each kind of dataset.
#pragma once

#include <memory>

#include "api/connection.h"
#include "augment/stream.h"
#include "cache/cache_keeper.h"
#include "pipeline/memory_batch.h"
#include "ringloader/loader.h"

namespace ringloader::detail {

using Indices = std::vector<std::int64_t>;

/// What a loader keeps from epoch to epoch.
struct Resources {
  Options options;
  TorchHooks hooks;
  int threads = 1;
  std::shared_ptr<Ring> ring = std::make_shared<Ring>();
  std::optional<Pool> pool = {};              ///< The first executor that needs it makes it.
  std::optional<CacheKeeper> cache = {};      ///< Likewise.
  std::optional<Connection> connection = {};  ///< Likewise.

  Pool& pool_of(int helpers) { return pool ? *pool : pool.emplace(helpers, threads); }

  /// Small batches are made further ahead, to occupy all threads.
  [[nodiscard]] std::size_t window_for_all_threads() const {
    const std::size_t more = 4 * static_cast<std::size_t>(threads) / options.batch_size;
    return options.prefetch > 0 ? options.prefetch + more : 0;
  }
};

struct Made {
  Arrays fields;
  std::vector<std::string> skipped = {};  ///< Each names a sample and the cause.
};

/// Makes one epoch's batches, in the order of submission. The resources and the source outlive it.
class BatchExecutor {
 public:
  BatchExecutor() = default;
  virtual ~BatchExecutor() = default;
  BatchExecutor(const BatchExecutor&) = delete;
  BatchExecutor& operator=(const BatchExecutor&) = delete;

  /// How many batches should be under way.
  [[nodiscard]] virtual std::size_t window() const = 0;

  /// Before the first `submit`: the indices of all batches.
  virtual void expect(std::span<const std::int64_t> /*indices*/) {}

  /// A bad sample's error waits for `take`.
  virtual void submit(Indices indices, std::size_t stream) = 0;

  /// After `submit`: the indices that the epoch's later batches will have.
  virtual void foresee(std::span<const std::int64_t> /*indices*/) {}

  // Of the oldest batch.
  virtual bool is_ready() = 0;
  virtual void await() {}  ///< If it throws, the batch is still there.
  virtual Made take() = 0;

  /// How far its stream is behind the batch that was last taken, also if that threw.
  std::optional<Stream::Position> drawn;
};

/// Of a source whose samples lie in shards, which are best read from start to end.
struct Sharding {
  std::vector<std::size_t> counts;
  std::size_t shuffle_buffer = 0;
};

/// It never changes, so threads may share it.
class Source {
 public:
  explicit Source(std::size_t size, std::vector<std::string> classes = {})
      : size_(size), classes_(std::move(classes)) {}
  virtual ~Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }

  [[nodiscard]] virtual const Sharding* sharding() const { return nullptr; }

  virtual std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                                  std::vector<Stream> streams) const = 0;

 private:
  std::size_t size_;
  std::vector<std::string> classes_;
};

constexpr auto kOrSkip = "or set on_error to OnError::skip.";
constexpr auto kNoGoodSample = "No sample of this batch could be loaded.";

}  // namespace ringloader::detail
