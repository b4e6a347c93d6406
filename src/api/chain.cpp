#include "api/chain.h"

namespace ringloader::detail {
namespace {

using Kind = TransformStep::Kind;
constexpr std::size_t kLevels = 256;

std::vector<float> for_each_channel(const std::vector<float>& values, std::size_t channels) {
  if (values.size() != 1 && values.size() != channels) {
    throw std::invalid_argument("normalize has " + std::to_string(values.size()) +
                                " values, but the images have " + std::to_string(channels) +
                                " channels");
  }
  return values.size() == 1 ? std::vector(channels, values[0]) : values;
}

}  // namespace

ValueTable value_table(const transforms::Transform& transform, int channels) {
  std::vector<std::byte> bytes(kLevels * channels);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i);
  std::vector<float> floats;
  std::vector<float> means(channels, 0);
  std::vector<float> deviations(channels, 1);
  for (const auto& step : transform.steps) {
    if (step->kind == Kind::normalize) {
      if (floats.empty()) throw std::invalid_argument("normalize needs to_tensor before it");
      means = for_each_channel(step->mean, channels);
      deviations = for_each_channel(step->deviation, channels);
      for (std::size_t i = 0; i < floats.size(); ++i) {
        floats[i] = (floats[i] - means[i / kLevels]) / deviations[i / kLevels];
      }
    } else if (step->kind != Kind::flip && !floats.empty()) {
      throw std::invalid_argument("only flips and normalize may follow to_tensor");
    } else if (step->kind == Kind::to_tensor) {
      for (const std::byte level : bytes) floats.push_back(static_cast<float>(level) / 255);
    }
  }
  if (floats.empty()) return {channels, 1, bytes};
  const auto entries = std::as_bytes(std::span(floats));
  ValueTable table{channels, sizeof(float), {entries.begin(), entries.end()}};
  table.find_formulas(means, deviations);
  return table;
}

Chain make_chain(const transforms::Transform& transform, int channels, Libraries libraries) {
  Chain chain{{}, {value_table(transform, channels)}};
  for (const auto& step : transform.steps) {
    if (step->make) chain.links.push_back({step->make(libraries)});
  }
  return chain;
}

}  // namespace ringloader::detail
