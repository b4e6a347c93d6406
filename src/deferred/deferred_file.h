// An image file that has been read, and is decoded when its pixels are needed.
#pragma once

#include "deferred/deferred_image.h"

namespace ringloader {

/// Decodes a file that the native decoders have declined after all. It fills the view.
using LastResort = std::function<void(Bytes file, View)>;

struct OpenedFile {
  Deferred image;
  int channels = 0;
  bool is_decoded = false;
};

/// For files of 1 or 3 channels. Empty unless Pillow would decode it without an error. Where the
/// header cannot tell that, it is decoded now.
std::optional<OpenedFile> open_deferred(Bytes file, const ImageReader& reader,
                                        LastResort last_resort);

class DeferredFile {
 public:
  DeferredFile(ImageReader reader, LastResort last_resort)
      : reader_(std::move(reader)), last_resort_(std::move(last_resort)) {}
  ~DeferredFile();
  DeferredFile(const DeferredFile&) = delete;
  DeferredFile& operator=(const DeferredFile&) = delete;

  /// A part of what the `steps` make of it. That decodes only what they read, and the cache may
  /// keep their result. Empty if it is better to decode all, once, as for several views.
  std::optional<Rendered> render_alone(const CachedPrefix& steps, Rect wanted);

 private:
  friend std::optional<OpenedFile> open_deferred(Bytes, const ImageReader&, LastResort);
  std::optional<Rendered> decode(const CachedPrefix& steps, Rect wanted);
  Rendered decode_all();

  ImageReader reader_;
  LastResort last_resort_;
  std::mutex lock_;  ///< It is taken after those of images.
  OpenImage image_;
  Rendered whole_;
  std::atomic<int> uses_ = 0;
};

}  // namespace ringloader
