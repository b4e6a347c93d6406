// Datasets of image files.
#include "api/image_executor.h"
#include "api/listing.h"
#include "net/url.h"

namespace ringloader {
namespace detail {
namespace {

class FileExecutor final : public ImageExecutor {
 public:
  FileExecutor(const Listing& listing, const Images& images, Resources& resources,
               std::vector<Stream> streams)
      : ImageExecutor(images, listing.paths.size(), resources, std::move(streams)),
        listing_(listing) {}

  void submit(Indices indices, std::size_t stream) override {
    std::vector<Sample> samples;
    for (const std::int64_t index : indices) {
      if (downloads && foreseen_.empty()) foreseen_.push_back(download(index));
      samples.push_back({index,
                         listing_.targets[index],
                         {listing_.paths[index], {}, downloads ? foreseen_.front() : nullptr}});
      if (downloads) foreseen_.pop_front();
    }
    submit_samples(std::move(samples), stream);
  }

  void foresee(std::span<const std::int64_t> indices) override {
    const std::size_t count = downloads ? std::min(indices.size(), downloads->appetite()) : 0;
    while (foreseen_.size() < count) foreseen_.push_back(download(indices[foreseen_.size()]));
  }

 private:
  std::shared_ptr<net::Download> download(std::int64_t index) {
    const std::string& path = listing_.paths[index];
    return net::is_url(path) ? downloads->add({path}) : nullptr;
  }

  const Listing& listing_;
  std::deque<std::shared_ptr<net::Download>> foreseen_;
};

class FileSource final : public Source {
 public:
  FileSource(Listing listing, transforms::Transform transform, Storage storage)
      : Source(listing.paths.size(), listing.classes),
        listing_(std::move(listing)),
        images_(std::move(transform), std::move(storage), listing_.paths) {}

  std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                          std::vector<Stream> streams) const override {
    return std::make_unique<FileExecutor>(listing_, images_, resources, std::move(streams));
  }

 private:
  const Listing listing_;
  const Images images_;
};

}  // namespace
}  // namespace detail

Dataset image_folder(const std::filesystem::path& root, const transforms::Transform& transform,
                     Storage storage) {
  if (net::is_url(root.native()) && !net::is_s3(root.native())) {
    throw std::invalid_argument(net::redacted(root.native()) +
                                " cannot be listed. Give the files' URLs to image_files.");
  }
  detail::Listing listing = net::is_s3(root.native()) ? detail::list_bucket(root, storage)
                                                      : detail::list_image_folder(root);
  return Dataset(
      std::make_shared<detail::FileSource>(std::move(listing), transform, std::move(storage)));
}

Dataset image_files(const std::vector<std::filesystem::path>& paths,
                    std::vector<std::int64_t> targets, const transforms::Transform& transform,
                    Storage storage) {
  if (paths.size() != targets.size()) {
    throw std::invalid_argument("image_files got " + std::to_string(paths.size()) + " paths, but " +
                                std::to_string(targets.size()) + " targets");
  }
  detail::Listing listing{{paths.begin(), paths.end()}, std::move(targets)};
  return Dataset(
      std::make_shared<detail::FileSource>(std::move(listing), transform, std::move(storage)));
}

}  // namespace ringloader
