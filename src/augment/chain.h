// All that is done to one image: the transforms of each of its views, and their arithmetic.
#pragma once

#include <memory>

#include "augment/transforms.h"
#include "image/pixels.h"

namespace ringloader {

using Recipes = boost::container::small_vector<Recipe, 1>;  ///< One for each view.

struct Chain {
  struct Link {
    Transform transform;
    /// Several if they have had the same links so far. It draws once for all of them.
    std::vector<std::size_t> views = {0};
  };
  std::vector<Link> links;         ///< In the order of their draws.
  std::vector<ValueTable> tables;  ///< One for each view.

  /// If there is one, it takes the place of this one for files that have a single channel.
  std::shared_ptr<const Chain> for_grey = {};

  [[nodiscard]] const Chain& for_channels(int channels) const {
    return channels == 1 && for_grey ? *for_grey : *this;
  }

  /// May throw what a transform throws. The image is first turned upright from its `orientation`.
  [[nodiscard]] Recipes draw(Size source, Draws draws, int orientation = 1) const;

  /// Likewise, but `torch_math` answers at once. `earlier` is a copy of `stream` from before, to go
  /// back by.
  Recipes draw(Size source, Stream& stream, const TorchMath& torch_math,
               const Stream& earlier) const;

  /// `source` holds `region`, which `trace` returned. Writes a dense tensor to each of `outputs`.
  void render(const Recipes& recipes, View source, Rect region, Scratch& scratch,
              std::span<std::byte* const> outputs) const;
};

/// Returns the part of the source that holds all that the views read.
Rect trace(Recipes& recipes);

}  // namespace ringloader
