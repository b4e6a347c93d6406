// Datasets of image files.
#include <algorithm>
#include <deque>

#include "api/arrays.h"
#include "api/chain.h"
#include "api/fallback_threads.h"
#include "api/listing.h"
#include "api/source.h"
#include "image/fallback.h"
#include "net/url.h"

namespace ringloader {
namespace detail {
namespace {

constexpr int kChannels = 3;

ImageReader reader_for(Resources& resources, std::size_t files) {
  ImageReader reader;
  reader.limits.most_pixels = kMostPixels;
  const Cache cache = resources.options.cache;
  if (cache == Cache::none) return reader;
  if (!resources.cache) {
    const CacheMode mode = cache == Cache::index    ? CacheMode::index
                           : cache == Cache::pixels ? CacheMode::pixels
                                                    : CacheMode::automatic;
    const Options& options = resources.options;
    const CacheScope scope = options.cache_scope == Scope::process ? CacheScope::process
                             : options.cache_scope == Scope::user  ? CacheScope::user
                                                                   : CacheScope::job;
    const std::string folder =
        options.index_dir.empty() ? "" : private_folder("index_dir", options.index_dir);
    resources.cache.emplace(CacheKeeper::Choice{mode, options.cache_bytes, scope, folder});
  }
  reader.cache = resources.cache->for_epoch(files);
  if (reader.cache) reader.cache->read_index_folder();
  return reader;
}

class FileSource final : public Source {
 public:
  FileSource(Listing given, transforms::Transform steps, Storage options)
      : Source(given.paths.size(), given.classes),
        listing(std::move(given)),
        transform(std::move(steps)),
        storage(std::move(options)),
        has_urls(std::ranges::any_of(listing.paths, net::is_url)),
        uses_s3(std::ranges::any_of(listing.paths, net::is_s3)) {
    value_table(transform, kChannels);
    if (has_urls) const Connection checked(storage, began);
  }

  std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                          std::vector<Stream> streams) const override;

  const Listing listing;
  const transforms::Transform transform;
  const Storage storage;
  const bool has_urls;
  const bool uses_s3;
  const std::chrono::system_clock::time_point began = std::chrono::system_clock::now();
};

class FileExecutor final : public BatchExecutor {
 public:
  FileExecutor(const FileSource& source, Resources& resources, std::vector<Stream> streams)
      : listing_(source.listing),
        resources_(resources),
        chain_(std::make_shared<Chain>(
            make_chain(source.transform, kChannels, {resources.hooks, resources.options.pillow}))),
        pipeline_({resources.threads, std::max<std::size_t>(resources.options.prefetch, 1),
                   resources.options.on_error == OnError::skip},
                  reader_for(resources, source.size()), std::move(streams), resources.ring),
        fallbacks_(pipeline_, resources.threads, torch_math_of(resources.hooks)) {
    if (!source.has_urls) return;
    Connection& connection = resources.connection
                                 ? *resources.connection
                                 : resources.connection.emplace(source.storage, source.began);
    downloads_ = std::make_shared<net::Downloads>(connection.storage);
    if (source.uses_s3) (signed_ = &connection)->attend();
  }

  [[nodiscard]] std::size_t window() const override { return resources_.window_for_all_threads(); }

  void submit(Indices indices, std::size_t stream) override {
    FallbackThreads::Files files;
    std::vector<SampleRequest> requests;
    for (const std::int64_t index : indices) {
      files.paths.push_back(&listing_.paths[index]);
      if (downloads_ && foreseen_.empty()) foreseen_.push_back(download(index));
      requests.push_back({listing_.paths[index], chain_, downloads_ ? foreseen_.front() : nullptr});
      if (downloads_) foreseen_.pop_front();
    }
    fallbacks_.add(pipeline_.submitted(), std::move(files));
    pipeline_.submit(std::move(requests), stream);
    orders_.push_back(std::move(indices));
  }

  void foresee(std::span<const std::int64_t> indices) override {
    const std::size_t count = downloads_ ? std::min(indices.size(), downloads_->appetite()) : 0;
    while (foreseen_.size() < count) foreseen_.push_back(download(indices[foreseen_.size()]));
  }

  bool is_ready() override { return wait({}); }

  Made take() override {
    while (!wait(std::chrono::milliseconds(20))) {
    }
    Batch batch = pipeline_.take();
    Indices indices = std::move(orders_.front());
    orders_.pop_front();
    FallbackThreads::Files files = fallbacks_.remove(batch.number);
    if (files.ran_out_of_memory) throw std::bad_alloc();
    const auto explain = [&](const Failure& failure) {
      const bool is_undecodable = failure.kind == Failure::Kind::undecodable;
      return net::redacted(*files.paths[failure.sample]) + " (sample " +
             std::to_string(indices[failure.sample]) +
             "): " + (is_undecodable ? files.causes[failure.sample] : failure.message);
    };
    if (batch.error) throw Error(explain(*batch.error) + "." + advice_on(batch.error->kind));
    if (batch.count == 0) throw Error(explain(batch.skipped.front()) + ". " + kNoGoodSample);

    Made made;
    for (const Failure& failure : batch.skipped) {
      made.skipped.push_back(explain(failure));
      indices[failure.sample] = -1;
    }
    std::erase(indices, -1);
    const auto count = static_cast<std::int64_t>(batch.count);
    auto& [lease, size] = batch.views[0];
    std::byte* pixels = lease.bytes().data();
    made.fields.push_back({pixels,
                           dtype_of(*chain_),
                           {count, kChannels, size.height, size.width},
                           std::make_shared<Lease>(std::move(lease))});
    Field targets(batch.count * sizeof(std::int64_t), *resources_.ring);
    std::ranges::transform(indices, reinterpret_cast<std::int64_t*>(targets.data()),
                           [this](std::int64_t index) { return listing_.targets[index]; });
    made.fields.push_back(hand_over(std::move(targets), DType::int64, {count}));
    return made;
  }

 private:
  std::shared_ptr<net::Download> download(std::int64_t index) {
    const std::string& path = listing_.paths[index];
    return net::is_url(path) ? downloads_->add({path}) : nullptr;
  }

  bool wait(std::chrono::nanoseconds timeout) {
    if (signed_ != nullptr) signed_->attend();
    fallbacks_.attend();
    return pipeline_.wait(timeout);
  }

  static std::string advice_on(Failure::Kind kind) {
    if (kind == Failure::Kind::ragged)
      return " End the transforms with a crop or a resize to one size.";
    const bool is_bad_file =
        kind == Failure::Kind::undecodable || kind == Failure::Kind::unsuitable;
    return is_bad_file ? std::string(" Replace the file, ") + kOrSkip : "";
  }

  const Listing& listing_;
  Resources& resources_;
  const std::shared_ptr<const Chain> chain_;
  Pipeline pipeline_;
  FallbackThreads fallbacks_;
  std::deque<Indices> orders_;
  std::shared_ptr<net::Downloads> downloads_;  ///< Null if all files are local.
  std::deque<std::shared_ptr<net::Download>> foreseen_;
  Connection* signed_ = nullptr;  ///< If some are on S3.
};

std::unique_ptr<BatchExecutor> FileSource::executor(Resources& resources,
                                                    std::vector<Stream> streams) const {
  return std::make_unique<FileExecutor>(*this, resources, std::move(streams));
}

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
