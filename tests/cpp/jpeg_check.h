// The comparison of our JPEG decoder with libjpeg-turbo, for the tests and the fuzzer.
#pragma once

#include "image/jpeg/decoder.h"
#include "test_images.h"

namespace ringloader::testing {

enum class Outcome : std::uint8_t { equal, declined, different };

class JpegCheck {
 public:
  /// Decodes as much of `region` as the image has in all three ways: without an index, making one,
  /// and with it. The reference is libjpeg's whole image, going on from warnings as under Pillow.
  Outcome compare(Bytes file, Rect region);

 private:
  JpegDecoder decoder_;
  Buffer ours_;
  Buffer theirs_;
};

/// Bands of noise of any strength, hard edges and flat colour, to bring out every kind of symbol.
Picture textured(Size size, Choices& choose);

}  // namespace ringloader::testing
