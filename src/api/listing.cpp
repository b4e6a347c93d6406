#include "api/listing.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

namespace ringloader::detail {
namespace {

namespace fs = std::filesystem;

bool is_image(std::string name) {
  constexpr std::array kEndings{".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
                                ".pgm", ".tif",  ".tiff", ".webp"};
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter;
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

struct Contents {
  std::vector<std::string> folders;
  std::vector<std::string> images;
};

/// As names, sorted.
Contents contents_of(const fs::path& folder) {
  Contents contents;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    std::error_code ignored;  // A broken link is reported when it is read.
    std::string name = entry->path().filename();
    if (entry->is_directory(ignored)) {
      contents.folders.push_back(std::move(name));
    } else if (is_image(name)) {
      contents.images.push_back(std::move(name));
    }
  }
  if (error) throw std::invalid_argument(folder.string() + ": " + error.message());
  std::ranges::sort(contents.folders);
  std::ranges::sort(contents.images);
  return contents;
}

using ImagesByFolder = std::map<std::string, std::vector<std::string>>;

void walk(const fs::path& folder, ImagesByFolder& found, std::vector<fs::path>& above) {
  Contents contents = contents_of(folder);
  if (std::ranges::any_of(above,
                          [&](const auto& other) { return fs::equivalent(other, folder); })) {
    throw std::invalid_argument(folder.string() + " links to a folder that it lies in");
  }
  found[folder] = std::move(contents.images);
  above.push_back(folder);
  for (const std::string& name : contents.folders) walk(folder / name, found, above);
  above.pop_back();
}

}  // namespace

Listing list_image_folder(const fs::path& root) {
  Listing listing{{}, {}, contents_of(root).folders};
  if (listing.classes.empty()) {
    throw std::invalid_argument(root.string() + " has no subfolder. It needs one for each class.");
  }
  for (std::size_t target = 0; target < listing.classes.size(); ++target) {
    const fs::path top = root / listing.classes[target];
    ImagesByFolder found;
    std::vector<fs::path> above{root};
    walk(top, found, above);
    for (const auto& [folder, names] : found) {
      for (const std::string& name : names) listing.paths.push_back(fs::path(folder) / name);
    }
    if (listing.paths.size() == listing.targets.size()) {
      throw std::invalid_argument(top.string() + " holds no image, so it cannot be a class");
    }
    listing.targets.resize(listing.paths.size(), static_cast<std::int64_t>(target));
  }
  return listing;
}

}  // namespace ringloader::detail
