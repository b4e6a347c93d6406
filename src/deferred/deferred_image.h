// An image whose pixels are computed when they are first needed, and only as far as they are.
//
// Its value never changes. It keeps what it has computed, and lets go of its inputs once that is
// all of it. Any thread may render it. Nothing here starts a thread, so it is safe in a forked
// child.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "pipeline/image_reader.h"

namespace ringloader {

/// A part of an image, which may share its memory with others.
struct Rendered {
  std::shared_ptr<Buffer> memory;
  View view;
  Rect rect;

  /// Uninitialised.
  static Rendered blank(Rect rect);
  [[nodiscard]] bool covers(Rect wanted) const;
  [[nodiscard]] Rendered part(Rect wanted) const;
};

/// What each thread has for rendering.
struct Renderer {
  Workspace workspace;
  StageTimes times;
  bool expects_views = false;  ///< Whether the last file was used for several images.

  static Renderer& of_this_thread();

  /// Of a view in the workspace, or else in the memory of `input`.
  Rendered keep(View view, Rect rect, const Rendered& input = {});

  /// Frees what this thread keeps for later images.
  void free_memory();
};

class DeferredFile;

class DeferredImage {
 public:
  /// It gets a part that is not empty, and returns at least that.
  using Compute = std::function<Rendered(Rect)>;

  /// If only crops and resizes lead here from a file.
  struct Lineage {
    std::weak_ptr<DeferredFile> file;
    CachedPrefix steps;
  };

  /// `depth` is the longest chain of inputs. Throws std::invalid_argument for an empty or a huge
  /// size.
  DeferredImage(Size size, int depth, Compute compute, Lineage lineage);

  /// One that keeps nothing, and calls `compute` for each use.
  static std::shared_ptr<DeferredImage> without_memory(Size size, Compute compute, Lineage lineage);

  [[nodiscard]] Size size() const { return size_; }
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] const Lineage& lineage() const { return lineage_; }

  Rendered render(Rect wanted);
  Rendered render() { return render(Rect::whole(size_)); }

  static constexpr int kLongestSide = 32767;  ///< As for warps.

 private:
  Size size_;
  std::atomic<int> depth_;
  Lineage lineage_;
  std::mutex lock_;  ///< An image's is taken before those of its inputs.
  Compute compute_;
  Rendered known_;
  bool remembers_ = true;
};

using Deferred = std::shared_ptr<DeferredImage>;

}  // namespace ringloader
