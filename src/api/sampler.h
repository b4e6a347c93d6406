// Each epoch's order and seeds, as a Python loader with a generator of its own draws them.
#pragma once

#include "api/place.h"

namespace ringloader::detail {

class Sampler {
 public:
  /// Both outlive it.
  Sampler(const Source& source, const Options& options);

  /// How many samples this rank gets in a whole epoch.
  [[nodiscard]] std::size_t share() const;

  struct Draw {
    Indices order;  ///< What this rank has left.
    std::vector<Stream> streams;
  };
  /// `place` has a part, and a position for each stream.
  Draw draw(const Place& place);

 private:
  const Source& source_;
  const Options& options_;
  Stream generator_;
};

}  // namespace ringloader::detail
