#include "api/listing.h"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>

#include "api/connection.h"
#include "net/listing.h"
#include "net/url.h"

namespace ringloader::detail {
namespace {

namespace fs = std::filesystem;

bool is_image(const std::string& name) {
  constexpr std::array kEndings{".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
                                ".pgm", ".tif",  ".tiff", ".webp"};
  const std::string lower = net::lower_case(name);
  return std::ranges::any_of(kEndings, [&](const char* ending) { return lower.ends_with(ending); });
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

Listing with_classes(const std::string& root, std::vector<std::string> classes) {
  if (classes.empty()) {
    throw std::invalid_argument(root + " has no subfolder. It needs one for each class.");
  }
  return {{}, {}, std::move(classes)};
}

/// The paths that have no target yet are the class's.
void end_class(Listing& listing, const std::string& folder, std::size_t target) {
  if (listing.paths.size() == listing.targets.size()) {
    throw std::invalid_argument(folder + " holds no image, so it cannot be a class");
  }
  listing.targets.resize(listing.paths.size(), static_cast<std::int64_t>(target));
}

}  // namespace

Listing list_bucket(const std::string& root, const Storage& storage) {
  Connection connection(storage, {});
  connection.attend();
  net::S3Listing found(connection.storage, root);
  for (bool is_done = false; !is_done; connection.attend()) {
    is_done = found.advance(std::chrono::milliseconds(50));
    if (storage.on_progress) {
      storage.on_progress(found.folders_done, found.folders.size(), found.files_found);
    }
  }
  if (found.problem) throw std::invalid_argument(net::redacted(root) + ": " + found.problem->cause);
  std::vector<std::string> classes(found.folders.size());
  std::ranges::transform(found.folders, classes.begin(), &net::S3Listing::Folder::name);
  Listing listing = with_classes(root, std::move(classes));
  for (std::size_t target = 0; target < listing.classes.size(); ++target) {
    std::ranges::copy_if(found.folders[target].files, std::back_inserter(listing.paths), is_image);
    end_class(listing, fs::path(root) / listing.classes[target], target);
  }
  return listing;
}

Listing list_image_folder(const fs::path& root) {
  Listing listing = with_classes(root, contents_of(root).folders);
  for (std::size_t target = 0; target < listing.classes.size(); ++target) {
    const fs::path top = root / listing.classes[target];
    ImagesByFolder found;
    std::vector<fs::path> above{root};
    walk(top, found, above);
    for (const auto& [folder, names] : found) {
      for (const std::string& name : names) listing.paths.push_back(fs::path(folder) / name);
    }
    end_class(listing, top, target);
  }
  return listing;
}

}  // namespace ringloader::detail
