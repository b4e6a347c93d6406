// The order of the samples of shards, as Python's TarShards has it with one worker.
#pragma once

#include "api/place.h"

namespace ringloader::detail {

/// This rank's samples in the last part of `place`, from that part's start.
Indices share_of_shards(const Sharding& sharding, const Place& place, const Options& options);

}  // namespace ringloader::detail
