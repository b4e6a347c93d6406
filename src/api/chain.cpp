#include "api/chain.h"

#include <algorithm>
#include <cmath>

#include "api/arrays.h"

namespace ringloader::detail {
namespace {

using Kind = TransformStep::Kind;
constexpr std::size_t kLevels = 256;

std::vector<float> for_each_channel(const char* function, const std::vector<float>& values,
                                    std::size_t channels) {
  if (values.size() != 1 && values.size() != channels) {
    throw std::invalid_argument(function + (" has " + std::to_string(values.size())) +
                                " values, but the images have " + std::to_string(channels) +
                                " channels");
  }
  return values.size() == 1 ? std::vector(channels, values[0]) : values;
}

/// The nearest float of 16 bits, with that many in its fraction.
std::uint16_t narrowed(float value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  int bits = infinity;
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    const double steps = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
    bits = std::min(((exponent + bias - 1) << fraction_bits) + static_cast<int>(steps), infinity);
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

std::vector<std::byte> as_elements(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes;
  const auto append = [&](auto element) {
    const auto own = std::as_bytes(std::span(&element, 1));
    bytes.insert(bytes.end(), own.begin(), own.end());
  };
  for (const float value : values) {
    if (dtype == DType::uint8) append(static_cast<std::uint8_t>(value));
    if (dtype == DType::float16) append(narrowed(value, 10));
    if (dtype == DType::bfloat16) append(narrowed(value, 7));
    if (dtype == DType::float32) append(value);
    if (dtype == DType::float64) append(static_cast<double>(value));
  }
  return bytes;
}

/// What each level of each channel has become, part of the way through the steps.
class Values {
 public:
  explicit Values(int channels) { set_channels(channels); }

  [[nodiscard]] int channels() const { return static_cast<int>(means_.size()); }
  [[nodiscard]] DType dtype() const { return dtype_; }

  void take(const TransformStep& step) {
    require_may_follow(step.kind);
    if (step.channels != 0) set_channels(step.channels);
    if (step.kind == Kind::to_tensor) {
      for (float& level : levels_) level /= 255;
      dtype_ = DType::float32;
    } else if (step.kind == Kind::cast) {
      dtype_ = step.dtype;
    } else if (step.kind == Kind::normalize) {
      means_ = for_each_channel("normalize", step.values, channels());
      deviations_ = for_each_channel("normalize", step.deviation, channels());
      for (std::size_t i = 0; i < levels_.size(); ++i) normalize(levels_[i], i / kLevels);
      for (std::size_t i = 0; i < patches_.size(); ++i) normalize(patches_[i], i % channels());
    }
  }

  /// A colour while the image holds bytes, and then the number of a new patch value.
  std::variant<Pixel, std::size_t> erased_to(const std::vector<float>& given) {
    const std::vector<float> values = for_each_channel("random_erasing", given, channels());
    if (dtype_ != DType::uint8) {
      patches_.insert(patches_.end(), values.begin(), values.end());
      return patches_.size() / channels() - 1;
    }
    const auto level = [&](std::size_t channel) {
      const float value = values[channel % values.size()];
      if (value >= 0 && value <= 255) return static_cast<std::uint8_t>(value);
      throw std::invalid_argument("random_erasing: before to_tensor, value should be 0 to 255");
    };
    return make_pixel(level(0), level(1), level(2));
  }

  [[nodiscard]] ValueTable table() const {
    ValueTable table{channels(),
                     size_of(dtype_),
                     as_elements(levels_, dtype_),
                     {},
                     as_elements(patches_, dtype_)};
    table.find_formulas(means_, deviations_);
    return table;
  }

 private:
  void set_channels(std::size_t channels) {
    levels_.resize(kLevels * channels);
    for (std::size_t i = 0; i < levels_.size(); ++i) levels_[i] = static_cast<float>(i % kLevels);
    means_.assign(channels, 0);
    deviations_.assign(channels, 1);
  }

  void normalize(float& value, std::size_t channel) const {
    value = (value - means_[channel]) / deviations_[channel];
  }

  void require_may_follow(Kind kind) const {
    const auto refuse = [](bool is_wrong, const char* text) {
      if (is_wrong) throw std::invalid_argument(text);
    };
    if (dtype_ == DType::uint8) {
      refuse(kind == Kind::normalize, "normalize needs to_tensor before it");
      return refuse(kind == Kind::cast, "convert_image_dtype needs to_tensor before it");
    }
    refuse(kind == Kind::pixels || kind == Kind::to_tensor,
           "only flips, erasing, normalize and convert_image_dtype may follow to_tensor");
    refuse(kind != Kind::flip && dtype_ != DType::float32,
           "only flips may follow convert_image_dtype");
    refuse(kind == Kind::flip && !patches_.empty(), "no flip may follow the erasing of floats");
  }

  DType dtype_ = DType::uint8;
  std::vector<float> levels_;
  std::vector<float> patches_;
  std::vector<float> means_;
  std::vector<float> deviations_;
};

}  // namespace

TypedChain make_chain(const transforms::Transform& transform, int channels, const TorchHooks& hooks,
                      Pillow pillow) {
  Chain chain;
  Values values(channels);
  for (const auto& step : transform.steps) {
    Context context{hooks, pillow, values.channels()};
    values.take(*step);
    if (step->kind == Kind::erase) context.erased = values.erased_to(step->values);
    if (step->make) chain.links.push_back({step->make(context)});
  }
  chain.tables.push_back(values.table());
  return {std::move(chain), values.dtype()};
}

TorchMath torch_math_of(const TorchHooks& hooks) {
  return [&hooks](const Query& query) -> Answer {
    const std::vector<double>& given = query.arguments;
    const auto whole = [&](std::size_t at) { return static_cast<int>(given[at]); };
    if (query.kind == Query::Kind::exp) return {hooks.exp(static_cast<float>(given[0]))};
    if (query.kind == Query::Kind::linspace)
      return {hooks.linspace(0, given[0], whole(1))[whole(2)]};
    if (query.kind == Query::Kind::perspective) {
      return hooks.perspective ? hooks.perspective(given) : nearest_perspective(given);
    }
    Answer weights;  // Of a blur. Only transforms of tensors ask for the threads.
    for (const int length : {whole(2), whole(3)}) {
      for (const float weight : hooks.gaussian(length, given[0])) weights.push_back(weight);
    }
    return weights;
  };
}

}  // namespace ringloader::detail
