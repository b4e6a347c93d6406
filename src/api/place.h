// Where a loader is, and that as text.
#pragma once

#include "api/source.h"

namespace ringloader::detail {

struct Place {
  /// A part of an epoch on one number of ranks.
  struct Part {
    std::uint64_t world_size = 0;
    std::uint64_t samples = 0;  ///< That each rank has got.
  };

  std::uint64_t epoch = 0;
  std::vector<Part> parts = {};  ///< None before the epoch. The last is the current one.
  std::uint64_t batches = 0;     ///< Since the streams were seeded.
  std::uint64_t salt = 0;        ///< Not 0 if they were seeded anew, in mid-epoch.
  std::vector<Stream::Position> streams = {};
};

std::string text_of(const Place& place, const Source& source, const Options& options);

/// The place from which a loader with these `options` goes on. Throws std::invalid_argument.
Place place_in(const std::string& text, const Source& source, const Options& options);

}  // namespace ringloader::detail
