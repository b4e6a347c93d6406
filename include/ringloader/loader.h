// The loader of the core, for programs without libtorch. <ringloader/torch.h> has the one with it.
#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>

#include "ringloader/dataset.h"
#include "ringloader/detail/epoch.h"
#include "ringloader/detail/iterator.h"

namespace ringloader {

/// A bad sample. The message names it and the cause. What a function of yours threw is nested in
/// it.
class RINGLOADER_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class OnError : std::uint8_t {
  raise,
  skip,  ///< The batch is shorter, and a warning names the sample. One with no good sample throws.
};

/// What is remembered of image files from epoch to epoch. It never changes a result.
enum class Cache : std::uint8_t {
  automatic,  ///< The index; then, little by little, the pixels, if all of them fit.
  index,      ///< Where a JPEG's blocks start, so that only those under a crop are decoded.
  pixels,     ///< Decoded images, for as many files as fit.
  none,
};

/// Whose loaders on this machine share a cache.
enum class Scope : std::uint8_t { process, job, user };

/// Whose resizing to reproduce. They differ in which axis they scale first, by a level at most.
enum class Pillow : std::uint8_t { v12_3, v13 };

struct Options {
  std::size_t batch_size = 1;
  bool shuffle = false;
  std::uint64_t seed = 0;
  bool drop_last = false;

  /// Each rank gets an equal share of every epoch. All ranks need the same seed.
  int rank = 0;
  int world_size = 1;

  /// By default, this process's share of the cores. It changes no result of ringloader's own.
  std::optional<int> threads = {};
  std::size_t prefetch = 3;  ///< How many batches are made ahead.

  bool pin_memory = false;
  std::optional<int> cuda_device = {};  ///< Whose context pins. By default torch's current, or 0.

  OnError on_error = OnError::raise;
  /// Called on the consumer's thread. By default, it prints to standard error.
  std::function<void(const std::string&)> on_warning = {};

  // These two matter only for matching a Python run.
  int streams = 1;  ///< Of random numbers, which is Python's `num_workers`.
  Pillow pillow = Pillow::v13;

  Cache cache = Cache::automatic;
  /// For all who share the cache. By default, a tenth of the available memory.
  std::optional<std::size_t> cache_bytes = {};
  Scope cache_scope = Scope::job;
  std::filesystem::path index_dir = {};  ///< A folder that keeps the index from run to run.
};

/// `for (auto& batch : loader)` runs an epoch. One thread at a time may use it and its iterators.
class RINGLOADER_API Loader {
 public:
  /// Throws std::invalid_argument for a bad option.
  explicit Loader(const Dataset& dataset, Options options = {}, detail::TorchHooks hooks = {});
  Loader(Loader&&) = default;
  Loader& operator=(Loader&&) = default;
  ~Loader() = default;

  /// Starts the next epoch. Its iterator may outlive the loader.
  detail::Iterator<detail::Epoch> begin() { return detail::Iterator(start()); }
  static std::default_sentinel_t end() { return {}; }

  /// Batches in an epoch.
  [[nodiscard]] std::size_t size() const;

  /// Which epoch `begin` starts next. They count from 0 by themselves.
  [[nodiscard]] std::uint64_t epoch() const;
  void set_epoch(std::uint64_t epoch);

  /// The place behind the last batch that was handed out, as one line of text.
  [[nodiscard]] std::string state() const;

  /// The next `begin` goes on from there. The ranks, the batch size and the streams may be others,
  /// and the state may be any rank's. Throws std::invalid_argument if it does not fit.
  void load_state(const std::string& state);

  /// How many samples `OnError::skip` has left out.
  [[nodiscard]] std::size_t skipped() const;

  /// How many samples were made with the help of the cache.
  [[nodiscard]] std::size_t cache_hits() const;

  struct State;

 private:
  friend class DataLoader;
  detail::Epoch start();

  std::shared_ptr<State> state_;
};

}  // namespace ringloader
