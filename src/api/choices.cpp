// The public transforms that choose among others.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/transform_steps.h"
#include "augment/policies.h"

namespace ringloader::transforms {
namespace {

using Parts = std::vector<ringloader::Transform>;

Transform container(const std::vector<Transform>& transforms, const char* function,
                    const std::function<ringloader::Transform(Parts)>& combine) {
  require(!transforms.empty(), function, "transforms is empty");
  Kind kind = Kind::flip;
  for (const auto& step : compose(transforms).steps) {
    require(step->kind == Kind::pixels || step->kind == Kind::flip, function,
            "its parts may not convert the image or erase");
    kind = step->kind == Kind::pixels ? step->kind : kind;
  }
  return of({kind, [=](Context context) {
               Parts parts;
               for (const Transform& transform : transforms) {
                 Parts steps;
                 for (const auto& step : transform.steps) {
                   require(step->channels == 0 || step->channels == context.channels, function,
                           "its parts may not change the number of channels");
                   steps.push_back(step->make(context));
                 }
                 parts.push_back(in_sequence(std::move(steps)));
               }
               return combine(std::move(parts));
             }});
}

/// In the order of `operations`.
enum Name : std::uint8_t {
  identity,
  shear_x,
  shear_y,
  shift_x,
  shift_y,
  rotate,
  brightness,
  saturation,
  contrast,
  sharpness,
  posterize,
  solarize,
  autocontrast,
  equalize,
  invert,
};

/// The largest magnitudes.
struct Reach {
  double shear;
  double shift;  ///< In pixels, or below 1 as a share of the side.
  double degrees;
  double blend;
  int bits_lost;
};
constexpr Reach kUsual{0.3, 150.0 / 331, 30, 0.9, 4};
constexpr Reach kWide{0.99, 32, 135, 0.99, 6};

std::vector<Operation> operations(Reach reach, int bins, Name last, Context context) {
  using Is = Operation::Kind;
  const auto from = [&](double start, double end) {
    const std::vector<float> values = context.hooks.linspace(start, end, bins);
    return std::vector<double>(values.begin(), values.end());
  };
  std::vector<double> bits(bins);
  const auto bins_for_a_bit = static_cast<float>((bins - 1.0) / reach.bits_lost);
  for (int i = 0; i < bins; ++i)
    bits[i] = 8 - std::nearbyint(static_cast<float>(i) / bins_for_a_bit);
  std::vector<double> thresholds = from(255, 0);
  for (double& threshold : thresholds) threshold = std::ceil(threshold);

  std::vector<Operation> all{{Is::identity, {}, false, {}}};
  for (const Is kind : {Is::shear_x, Is::shear_y})
    all.push_back({kind, {}, true, from(0, reach.shear)});
  for (const Is kind : {Is::shift_x, Is::shift_y}) {
    all.push_back({kind, {}, true, from(0, reach.shift), reach.shift < 1 ? reach.shift : 0});
  }
  all.push_back({Is::rotate, {}, true, from(0, reach.degrees)});
  for (const Tone tone : {Tone::brightness, Tone::saturation, Tone::contrast, Tone::sharpness}) {
    all.push_back({Is::tone, tone, true, from(0, reach.blend)});
  }
  all.push_back({Is::tone, Tone::posterize, false, bits});
  all.push_back({Is::tone, Tone::solarize, false, thresholds});
  for (const Tone tone : {Tone::autocontrast, Tone::equalize, Tone::solarize}) {
    all.push_back({Is::tone, tone, false, {}});
  }
  all.resize(last + 1);
  return all;
}

// The policies of Cubuk and others, "AutoAugment: Learning Augmentation Strategies from Data"
// (2019), in torchvision's order. Each has two steps.
struct LearnedStep {
  Name name;
  int tenths;  ///< Its probability.
  std::size_t magnitude;
};
using Learned = std::array<LearnedStep, 50>;
constexpr Learned kImageNet{
    {{posterize, 4, 8},  {rotate, 6, 9},     {solarize, 6, 5},   {autocontrast, 6, 0},
     {equalize, 8, 0},   {equalize, 6, 0},   {posterize, 6, 7},  {posterize, 6, 6},
     {equalize, 4, 0},   {solarize, 2, 4},   {equalize, 4, 0},   {rotate, 8, 8},
     {solarize, 6, 3},   {equalize, 6, 0},   {posterize, 8, 5},  {equalize, 10, 0},
     {rotate, 2, 3},     {solarize, 6, 8},   {equalize, 6, 0},   {posterize, 4, 6},
     {rotate, 8, 8},     {saturation, 4, 0}, {rotate, 4, 9},     {equalize, 6, 0},
     {equalize, 0, 0},   {equalize, 8, 0},   {invert, 6, 0},     {equalize, 10, 0},
     {saturation, 6, 4}, {contrast, 10, 8},  {rotate, 8, 8},     {saturation, 10, 2},
     {saturation, 8, 8}, {solarize, 8, 7},   {sharpness, 4, 7},  {invert, 6, 0},
     {shear_x, 6, 5},    {equalize, 10, 0},  {saturation, 4, 0}, {equalize, 6, 0},
     {equalize, 4, 0},   {solarize, 2, 4},   {solarize, 6, 5},   {autocontrast, 6, 0},
     {invert, 6, 0},     {equalize, 10, 0},  {saturation, 6, 4}, {contrast, 10, 8},
     {equalize, 8, 0},   {equalize, 6, 0}}};
constexpr Learned kCifar10{
    {{invert, 1, 0},       {contrast, 2, 6},     {rotate, 7, 2},     {shift_x, 3, 9},
     {sharpness, 8, 1},    {sharpness, 9, 3},    {shear_y, 5, 8},    {shift_y, 7, 9},
     {autocontrast, 5, 0}, {equalize, 9, 0},     {shear_y, 2, 7},    {posterize, 3, 7},
     {saturation, 4, 3},   {brightness, 6, 7},   {sharpness, 3, 9},  {brightness, 7, 9},
     {equalize, 6, 0},     {equalize, 5, 0},     {contrast, 6, 7},   {sharpness, 6, 5},
     {saturation, 7, 7},   {shift_x, 5, 8},      {equalize, 3, 0},   {autocontrast, 4, 0},
     {shift_y, 4, 3},      {sharpness, 2, 6},    {brightness, 9, 6}, {saturation, 2, 8},
     {solarize, 5, 2},     {invert, 0, 0},       {equalize, 2, 0},   {autocontrast, 6, 0},
     {equalize, 2, 0},     {equalize, 6, 0},     {saturation, 9, 9}, {equalize, 6, 0},
     {autocontrast, 8, 0}, {solarize, 2, 8},     {brightness, 1, 3}, {saturation, 7, 0},
     {solarize, 4, 5},     {autocontrast, 9, 0}, {shift_y, 9, 9},    {shift_y, 7, 9},
     {autocontrast, 9, 0}, {solarize, 8, 3},     {equalize, 8, 0},   {invert, 1, 0},
     {shift_y, 7, 9},      {autocontrast, 9, 0}}};
constexpr Learned kSvhn{
    {{shear_x, 9, 4},  {invert, 2, 0},       {shear_y, 9, 8},  {invert, 7, 0},
     {equalize, 6, 0}, {solarize, 6, 6},     {invert, 9, 0},   {equalize, 6, 0},
     {equalize, 6, 0}, {rotate, 9, 3},       {shear_x, 9, 4},  {autocontrast, 8, 0},
     {shear_y, 9, 8},  {invert, 4, 0},       {shear_y, 9, 5},  {solarize, 2, 6},
     {invert, 9, 0},   {autocontrast, 8, 0}, {equalize, 6, 0}, {rotate, 9, 3},
     {shear_x, 9, 4},  {solarize, 3, 3},     {shear_y, 8, 8},  {invert, 7, 0},
     {equalize, 9, 0}, {shift_y, 6, 6},      {invert, 9, 0},   {equalize, 6, 0},
     {contrast, 3, 3}, {rotate, 8, 4},       {invert, 8, 0},   {shift_y, 0, 2},
     {shear_y, 7, 6},  {solarize, 4, 8},     {invert, 6, 0},   {rotate, 8, 4},
     {shear_y, 3, 7},  {shift_x, 9, 3},      {shear_x, 1, 6},  {invert, 6, 0},
     {solarize, 7, 2}, {shift_y, 6, 7},      {shear_y, 8, 4},  {invert, 8, 0},
     {shear_x, 7, 9},  {shift_y, 8, 3},      {shear_y, 8, 5},  {autocontrast, 7, 0},
     {shear_x, 7, 2},  {invert, 1, 0}}};

int bins_of(int bins, const char* function) {
  return within(bins, 2, 1000, function, "num_magnitude_bins");
}

}  // namespace

Transform compose(const std::vector<Transform>& transforms) {
  Transform all;
  for (const Transform& part : transforms) {
    all.steps.insert(all.steps.end(), part.steps.begin(), part.steps.end());
  }
  return all;
}

Transform random_apply(const std::vector<Transform>& transforms, double p) {
  // It also applies at a draw that equals p.
  const double above =
      std::nextafter(static_cast<double>(static_cast<float>(chance(p, __func__))), 2.0);
  return container(transforms, __func__,
                   [=](Parts parts) { return sometimes(above, std::move(parts)); });
}

Transform random_order(const std::vector<Transform>& transforms) {
  return container(transforms, __func__,
                   [](Parts parts) { return in_random_order(std::move(parts), false); });
}

Transform random_choice(const std::vector<Transform>& transforms, const std::vector<double>& p) {
  std::vector<double> totals = p.empty() ? std::vector(transforms.size(), 1.0) : p;
  require(totals.size() == transforms.size(), __func__,
          "p should have a weight for each transform");
  for (const double weight : totals) within(weight, 0.0, 1e30, __func__, "a weight");
  std::partial_sum(totals.begin(), totals.end(), totals.begin());
  require(totals.empty() || totals.back() > 0, __func__, "all weights are 0");
  return container(transforms, __func__,
                   [=](Parts parts) { return choice_by_python(std::move(parts), totals); });
}

Transform trivial_augment_wide(const TrivialAugmentWideOptions& options) {
  const int bins = bins_of(options.num_magnitude_bins, __func__);
  const Filter filter = warp_filter(options.interpolation, __func__);
  return of({Kind::pixels, [=](Context context) {
               return trivial_augment(operations(kWide, bins, equalize, context),
                                      style_of(context, filter, options.fill));
             }});
}

Transform rand_augment(const RandAugmentOptions& options) {
  const int bins = bins_of(options.num_magnitude_bins, __func__);
  within(options.num_ops, 0, 100, __func__, "num_ops");
  within(options.magnitude, 0, bins - 1, __func__, "magnitude");
  const Filter filter = warp_filter(options.interpolation, __func__);
  return of({Kind::pixels, [=](Context context) {
               return ringloader::rand_augment(operations(kUsual, bins, equalize, context),
                                               options.num_ops, options.magnitude,
                                               style_of(context, filter, options.fill));
             }});
}

Transform auto_augment(const AutoAugmentOptions& options) {
  const Filter filter = warp_filter(options.interpolation, __func__);
  const Learned learned =
      std::array{kImageNet, kCifar10, kSvhn}.at(static_cast<std::size_t>(options.policy));
  std::vector<std::array<PolicyStep, 2>> policies(learned.size() / 2);
  for (std::size_t i = 0; i < learned.size(); ++i) {
    const auto [name, tenths, magnitude] = learned[i];
    policies[i / 2][i % 2] = {name, static_cast<float>(tenths / 10.0), magnitude};
  }
  return of({Kind::pixels, [=](Context context) {
               return ringloader::auto_augment(operations(kUsual, 10, invert, context), policies,
                                               style_of(context, filter, options.fill));
             }});
}

}  // namespace ringloader::transforms
