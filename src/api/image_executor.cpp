#include "api/image_executor.h"

#include <algorithm>

#include "api/arrays.h"
#include "image/fallback.h"
#include "net/url.h"

namespace ringloader::detail {
namespace {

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

std::string advice_on(Failure::Kind kind) {
  if (kind == Failure::Kind::ragged)
    return " End the transforms with a crop or a resize to one size.";
  const bool is_bad_file = kind == Failure::Kind::undecodable || kind == Failure::Kind::unsuitable;
  return is_bad_file ? std::string(" Replace the file, ") + kOrSkip : "";
}

}  // namespace

Images::Images(transforms::Transform steps, Storage options,
               const std::vector<std::string>& locations)
    : transform(std::move(steps)),
      storage(std::move(options)),
      has_urls(std::ranges::any_of(locations, net::is_url)),
      uses_s3(std::ranges::any_of(locations, net::is_s3)) {
  make_chain(transform, kChannels);
  if (has_urls) const Connection checked(storage, began);
}

ImageExecutor::ImageExecutor(const Images& images, std::size_t count, Resources& resources,
                             std::vector<Stream> streams)
    : resources_(resources),
      chain_(std::make_shared<TypedChain>(make_chain(images.transform, Images::kChannels,
                                                     resources.hooks, resources.options.pillow))),
      pipeline_({resources.threads, std::max<std::size_t>(resources.options.prefetch, 1),
                 resources.options.on_error == OnError::skip},
                reader_for(resources, count), std::move(streams), resources.ring),
      fallbacks_(pipeline_, resources.threads, torch_math_of(resources.hooks)) {
  if (!images.has_urls) return;
  Connection& connection = resources.connection
                               ? *resources.connection
                               : resources.connection.emplace(images.storage, images.began);
  downloads = std::make_shared<net::Downloads>(connection.storage);
  if (images.uses_s3) (signed_ = &connection)->attend();
}

void ImageExecutor::submit_samples(std::vector<Sample> samples, std::size_t stream,
                                   std::vector<std::string> flaws) {
  if (!flaws.empty() && resources_.options.on_error != OnError::skip) {
    return submit_error(std::make_exception_ptr(Error(flaws[0] + ". Mend it, " + kOrSkip)));
  }
  if (samples.empty()) {
    return submit_error(std::make_exception_ptr(Error(flaws.at(0) + ". " + kNoGoodSample)));
  }
  Order order{.flaws = std::move(flaws)};
  FallbackThreads::Files files;
  std::vector<SampleRequest> requests;
  for (Sample& sample : samples) {
    order.indices.push_back(sample.index);
    order.targets.push_back(sample.target);
    files.sources.push_back({sample.request.path, sample.request.contents});
    requests.emplace_back(std::move(sample.request)).chain = {chain_, &chain_->chain};
  }
  fallbacks_.add(pipeline_.submitted(), std::move(files));
  pipeline_.submit(std::move(requests), stream);
  orders_.push_back(std::move(order));
}

void ImageExecutor::submit_error(std::exception_ptr error) {
  orders_.push_back({.error = std::move(error)});
}

void ImageExecutor::await() {
  while (!orders_.front().error && !wait(std::chrono::milliseconds(20))) {
  }
}

Made ImageExecutor::take() {
  Order order = std::move(orders_.front());
  orders_.pop_front();
  if (order.error) std::rethrow_exception(order.error);
  Batch batch = pipeline_.take();
  drawn = batch.stream_after.position();
  FallbackThreads::Files files = fallbacks_.remove(batch.number);
  if (files.ran_out_of_memory) throw std::bad_alloc();
  const auto explain = [&](const Failure& failure) {
    const auto& [path, contents] = files.sources[failure.sample];
    const std::string number = std::to_string(order.indices[failure.sample]);
    const bool is_undecodable = failure.kind == Failure::Kind::undecodable;
    return (contents ? path : net::redacted(path) + " (sample " + number + ")") + ": " +
           (is_undecodable ? files.causes[failure.sample] : failure.message);
  };
  if (batch.error) throw Error(explain(*batch.error) + "." + advice_on(batch.error->kind));
  if (batch.count == 0) throw Error(explain(batch.skipped.front()) + ". " + kNoGoodSample);

  Made made{{}, std::move(order.flaws)};
  for (const Failure& failure : batch.skipped) {
    made.skipped.push_back(explain(failure));
    order.indices[failure.sample] = -1;
  }
  const auto count = static_cast<std::int64_t>(batch.count);
  auto& [lease, size] = batch.views[0];
  std::byte* pixels = lease.bytes().data();
  made.fields.push_back({pixels,
                         chain_->dtype,
                         {count, chain_->chain.tables[0].channels, size.height, size.width},
                         std::make_shared<Lease>(std::move(lease))});
  Field targets(batch.count * sizeof(std::int64_t), *resources_.ring);
  auto* target = reinterpret_cast<std::int64_t*>(targets.data());
  for (std::size_t i = 0; i < order.indices.size(); ++i) {
    if (order.indices[i] >= 0) *target++ = order.targets[i];
  }
  made.fields.push_back(hand_over(std::move(targets), DType::int64, {count}));
  return made;
}

void ImageExecutor::attend() {
  if (signed_ != nullptr) signed_->attend();
  fallbacks_.attend();
}

bool ImageExecutor::wait(std::chrono::nanoseconds timeout) {
  attend();
  return pipeline_.wait(timeout);
}

}  // namespace ringloader::detail
