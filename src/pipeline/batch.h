// What goes into an image pipeline, what comes out, and what it asks fallback threads meanwhile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "augment/chain.h"
#include "net/downloads.h"
#include "ring/ring.h"

namespace ringloader {

struct SampleRequest {
  std::string path;
  std::shared_ptr<const Chain> chain;            ///< All of a batch have views of the same types.
  std::shared_ptr<net::Download> download = {};  ///< If `path` is a URL.
  std::shared_ptr<const Buffer> contents = {};   ///< If the file has been read already.
};

struct Failure {
  enum class Kind : std::uint8_t {
    undecodable,  ///< The fallback decoder failed too, and knows why.
    unsuitable,   ///< See UnsuitableImage.
    degenerate,   ///< See DegenerateImage. Never skipped.
    ragged,       ///< Its size differs from that of the first sample. Never skipped.
    system,       ///< No memory, or no descriptor. Never skipped.
  };
  Kind kind{};
  std::size_t sample = 0;  ///< Its position in the request.
  std::string message;
};

struct Batch {
  std::uint64_t number = 0;  ///< Batches are numbered from 0, as they are submitted.
  struct Images {
    Lease lease;  ///< `count` dense channels-first images.
    Size size;
  };
  std::vector<Images> views;  ///< Empty on an error, or if `count` is 0.
  std::size_t count = 0;
  std::optional<Failure> error;
  std::vector<Failure> skipped;
  std::size_t fallbacks = 0;  ///< How many files the fallback decoder decoded.
  Stream stream_before;
  Stream stream_after;
};

/// Something for a fallback thread to do. It must not run on the graph's threads, as it may block.
struct Question {
  enum class Kind : std::uint8_t {
    decode,  ///< The sample's pixels, from the fallback decoder.
    query,
  };
  Kind kind{};
  std::uint64_t batch = 0;
  std::size_t sample = 0;
  Query query = {};
  std::uint64_t attempt = 0;  ///< Tells the pipeline whether the answer is still wanted.
  /// Of a file that is not on a disk: its bytes, or why there are none.
  std::shared_ptr<net::Response> file = {};
};

/// An image that the fallback decoder made.
struct OwnedImage {
  Buffer storage;
  View view;
  int channels = 0;  ///< Counts only for a chain that has one `for_grey`.
};

}  // namespace ringloader
