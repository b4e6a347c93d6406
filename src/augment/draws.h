// What a transform draws from: a random stream, and torch's answers to what only torch can compute.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include "augment/stream.h"

namespace ringloader {

/// The image does not suit the transform, and torchvision raises a ValueError.
struct UnsuitableImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What torchvision does with this image depends on its libraries, as for one that is empty, tiny
/// or enormous. It is for torchvision to transform.
struct DegenerateImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// It is put only where the last bits of torch's result would show in the image.
struct Query {
  enum class Kind : std::uint8_t {
    exp,          ///< Of one float.
    linspace,     ///< An element of the floats from 0 to an end: the end, their count, its place.
    perspective,  ///< The coefficients for four corners, and the four points that they go to.
    /// The weights down and then across, for a sigma, the version of the transforms, the kernel's
    /// height and width, and the image's channels, height and width. None if torch would not sum
    /// such an image as `blur` does.
    blur,
    threads,  ///< How many torch would use for a large tensor.
  };
  Kind kind{};
  std::vector<double> arguments = {};
  auto operator<=>(const Query&) const = default;
};

using Answer = std::vector<double>;  ///< Empty if torch raises.
using Answers = std::map<Query, Answer>;
using TorchMath = std::function<Answer(const Query&)>;

/// Draw again, from the same state, once there is an answer.
struct NeedsAnswer : std::exception {
  explicit NeedsAnswer(Query asked) : query(std::move(asked)) {}
  Query query;
};

struct Draws {
  Stream& stream;
  const Answers& answers;

  /// Throws NeedsAnswer, or DegenerateImage.
  [[nodiscard]] const Answer& ask(Query query) const {
    const auto found = answers.find(query);
    if (found == answers.end()) throw NeedsAnswer(std::move(query));
    if (found->second.empty()) throw DegenerateImage("torch finds no result for a transform");
    return found->second;
  }
};

}  // namespace ringloader
