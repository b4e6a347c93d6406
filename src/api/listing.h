// Lists an image folder in the order of torchvision's ImageFolder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ringloader/storage.h"

namespace ringloader::detail {

struct Listing {
  std::vector<std::string> paths;
  std::vector<std::int64_t> targets;
  std::vector<std::string> classes = {};
};

/// Throws std::invalid_argument if a folder cannot be read, or a class has no image.
Listing list_image_folder(const std::filesystem::path& root);

/// Likewise, of an s3 URL.
Listing list_bucket(const std::string& root, const Storage& storage);

}  // namespace ringloader::detail
