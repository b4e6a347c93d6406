// What is to be done to one image, with every random choice made.
//
// Knowing all steps beforehand lets each compute only the pixels that the next one reads, and
// tells the decoder which part of the file is needed.
#pragma once

#include <array>
#include <boost/container/small_vector.hpp>
#include <ranges>
#include <variant>
#include <vector>

#include "image/pixels.h"
#include "image/warp.h"

namespace ringloader {

/// One thread's working memory, reused from sample to sample.
class Scratch {
 public:
  /// A new image. The one before it stays intact, and the one before that does not.
  View next_image(Size size) { return make_image(images_[turn_ ^= 1], size); }

  /// The one of its images or its `source` in which the view lies, or null.
  Buffer* holder_of(View view);

  Buffer source;
  Buffer strips;
  Weights weights;
  std::vector<int> rows;
  std::vector<int> columns;

 private:
  std::array<Buffer, 2> images_;
  std::size_t turn_ = 0;
};

/// The part that a step has to make, and the part of its input that it gets.
struct Window {
  Size input_size;
  Rect wanted;
  Rect given;
};

// Each step has `needs`, the part of its input that a part of its output is made from, and `apply`,
// which gets the pixels of `window.given` and returns those of `window.wanted`.

struct CropStep {
  Rect rect;
  bool operator==(const CropStep&) const = default;
  [[nodiscard]] Size output(Size /*input*/) const { return rect.size(); }
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  static View apply(View in, const Window& window, Scratch& scratch);
};

enum class Axis : std::uint8_t { horizontal, vertical };

struct FlipStep {
  Axis axis;
  [[nodiscard]] static Size output(Size input) { return input; }
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  View apply(View in, const Window& window, Scratch& scratch) const;
};

/// Turns a photograph upright.
struct TurnStep {
  int orientation = 1;  ///< As Exif counts.
  bool operator==(const TurnStep&) const = default;
  [[nodiscard]] Size output(Size input) const;
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  View apply(View in, const Window& window, Scratch& scratch) const;

  [[nodiscard]] bool turns_upside_down() const;
  [[nodiscard]] bool mirrors() const;
};

/// When Pillow resizes vertically first. Its releases differ.
enum class PassOrder : std::uint8_t {
  never,
  when_tall,     ///< The image is over 100 times as high as wide, and loses rows.
  when_cheaper,  ///< It loses rows, and over twice as many as columns.
};

struct Resampling {
  Filter filter = Filter::bilinear;
  PassOrder vertical_first = PassOrder::never;
  Library library = Library::pillow;
  bool operator==(const Resampling&) const = default;
};

struct ResizeStep {
  Size size;
  Resampling resampling;
  Extent rows = {};  ///< Of the input. Only Pillow's filters other than the nearest take a part.
  Extent columns = {};
  bool operator==(const ResizeStep&) const = default;
  [[nodiscard]] Size output(Size /*input*/) const { return size; }
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  View apply(View in, const Window& window, Scratch& scratch) const;

  /// Whether it has a pass across, and that comes first.
  [[nodiscard]] bool begins_across(Size input) const;
  /// Just that pass, into `scratch.source`.
  View apply_across(const RowSource& in, const Window& window, Scratch& scratch) const;
};

enum class PadMode : std::uint8_t { constant, edge, reflect, symmetric };

struct Padding {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  bool operator==(const Padding&) const = default;
};

struct PadStep {
  Padding padding;
  PadMode mode = PadMode::constant;
  Pixel fill = 0;
  bool may_reflect_twice = true;  ///< For padding as wide as the image, or wider.
  [[nodiscard]] Size output(Size input) const;
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  View apply(View in, const Window& window, Scratch& scratch) const;
};

/// What kind of image a step gets.
struct Medium {
  Library library = Library::pillow;
  bool is_grey = false;
};

/// With the meaning of its amount.
enum class Tone : std::uint8_t {
  brightness,  ///< A factor, as for the next two.
  contrast,
  saturation,
  hue,        ///< Turns.
  sharpness,  ///< A factor.
  grey,       ///< The result's channels.
  posterize,  ///< Bits.
  solarize,   ///< The first level that is inverted.
  autocontrast,
  equalize,
};

struct ToneStep {
  Tone tone{};
  double amount = 0;
  Medium medium;
  int threads = 1;  ///< Up to how many torch would use.
  [[nodiscard]] static Size output(Size input) { return input; }
  [[nodiscard]] Rect needs(Size input, Rect wanted) const;
  View apply(View in, const Window& window, Scratch& scratch) const;
};

struct BlurStep {
  std::vector<float> down;
  std::vector<float> across;
  [[nodiscard]] static Size output(Size input) { return input; }
  [[nodiscard]] static Rect needs(Size input, Rect /*wanted*/) { return Rect::whole(input); }
  View apply(View in, const Window& window, Scratch& scratch) const;
};

struct FillStep {
  Rect rect;
  Pixel colour = 0;
  [[nodiscard]] static Size output(Size input) { return input; }
  [[nodiscard]] static Rect needs(Size input, Rect /*wanted*/) { return Rect::whole(input); }
  View apply(View in, const Window& window, Scratch& scratch) const;
};

struct WarpStep {
  Warp how;
  Size size;
  [[nodiscard]] Size output(Size /*input*/) const { return size; }
  [[nodiscard]] static Rect needs(Size input, Rect /*wanted*/) { return Rect::whole(input); }
  View apply(View in, const Window& window, Scratch& scratch) const;
};

using Step = std::variant<CropStep, FlipStep, TurnStep, ResizeStep, PadStep, ToneStep, BlurStep,
                          FillStep, WarpStep>;

/// Steps that make an image no larger, as plain data that may be kept beside their result.
struct CachedPrefix {
  using Shrinking = std::variant<CropStep, ResizeStep, TurnStep>;
  std::array<Shrinking, 4> steps{};
  std::size_t count = 0;

  /// How many steps both begin with.
  [[nodiscard]] std::size_t shared_with(const CachedPrefix& other) const;
  [[nodiscard]] Size output(Size input) const;
};

class Recipe {
  struct Stage {
    Step step;
    Window window;
  };

 public:
  explicit Recipe(Size source = {}) : size_(source) {}

  /// The image's size after the steps so far.
  [[nodiscard]] Size size() const { return size_; }

  void add(const Step& step);

  [[nodiscard]] auto steps() const { return std::views::transform(stages_, &Stage::step); }

  /// No step may follow one.
  void add(const Patch& patch) { patches_.push_back(patch); }
  [[nodiscard]] std::span<const Patch> patches() const {
    return {patches_.data(), patches_.size()};
  }

  /// Steps that come before any draw are fixed: they will be the same next time.
  void end_transform(bool has_drawn) {
    has_drawn_ = has_drawn_ || has_drawn;
    if (!has_drawn_) fixed_ = stages_.size();
  }

  /// The fixed turns, crops and resizes that it begins with.
  [[nodiscard]] CachedPrefix prefix() const;

  /// The steps behind the first `count`, to be traced anew.
  [[nodiscard]] Recipe behind(std::size_t count) const;

  /// Call once all steps are added. Returns the part of the source that `render` reads.
  Rect trace();
  [[nodiscard]] Rect region() const {
    return stages_.empty() ? Rect::whole(size_) : stages_[0].window.given;
  }

  /// `source` holds the part that `trace` returned. The result lives in it or in `scratch`.
  /// Throws DegenerateImage where only torch can tell a pixel.
  View render(View source, Scratch& scratch) const;

  /// Whether, after crops, it begins with a resize's pass across. That takes each row by itself.
  [[nodiscard]] bool begins_across() const;

  /// Takes those steps out, and returns their result as the new source, to be traced anew.
  View take_pass_across(const RowSource& source, Scratch& scratch);

 private:
  [[nodiscard]] std::size_t leading_crops() const;

  boost::container::small_vector<Stage, 4> stages_;
  boost::container::small_vector<Patch, 1> patches_;
  std::size_t fixed_ = 0;
  bool has_drawn_ = false;
  Size size_;
};

}  // namespace ringloader
