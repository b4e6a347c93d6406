// TrivialAugmentWide, RandAugment and AutoAugment. Their tables come from torchvision.
#pragma once

#include "augment/transforms.h"

namespace ringloader {

struct Operation {
  enum class Kind : std::uint8_t { identity, shear_x, shear_y, shift_x, shift_y, rotate, tone };
  Kind kind{};
  Tone tone{};  ///< A signed one has 1 plus the magnitude as its amount, and any other the
                ///< magnitude.
  bool is_signed = false;
  std::vector<double> magnitudes;  ///< Empty if it has none.
  /// If not 0, a shift's magnitudes run evenly up to this share of the image's side.
  double share_of_side = 0;
};

Transform trivial_augment(std::vector<Operation> operations, const Style& style);

Transform rand_augment(std::vector<Operation> operations, int count, std::size_t magnitude,
                       const Style& style);

struct PolicyStep {
  std::size_t operation = 0;
  float probability = 0;
  std::size_t magnitude = 0;
};
Transform auto_augment(std::vector<Operation> operations,
                       std::vector<std::array<PolicyStep, 2>> policies, const Style& style);

}  // namespace ringloader
