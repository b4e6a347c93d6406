#include "image/targets.h"

#include <hwy/targets.h>

#include <stdexcept>

namespace ringloader {
namespace {

const std::vector<std::int64_t>& available() {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> vector_targets() {
  std::vector<std::string> names;
  for (const std::int64_t target : available()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void force_vector_target(const std::string& name) {
  if (name.empty()) return hwy::SetSupportedTargetsForTest(0);
  for (const std::int64_t target : available()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  throw std::invalid_argument("this CPU or this build has no vector target named " + name);
}

}  // namespace ringloader
