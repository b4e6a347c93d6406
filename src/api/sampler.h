// Each epoch's order and seeds, as a Python loader with a generator of its own draws them.
#pragma once

#include "api/source.h"

namespace ringloader::detail {

class Sampler {
 public:
  /// `options` outlives it.
  Sampler(std::size_t dataset_size, const Options& options);

  /// How many samples this rank gets.
  [[nodiscard]] std::size_t share() const;

  void set_epoch(std::uint64_t epoch) { epoch_ = epoch; }

  struct Draw {
    Indices order;
    std::vector<Stream> streams;
  };
  Draw next_epoch();

 private:
  [[nodiscard]] Stream generator_before(std::uint64_t epoch);

  std::size_t size_;
  const Options& options_;
  std::uint64_t epoch_ = 0;
  Stream generator_;
};

}  // namespace ringloader::detail
