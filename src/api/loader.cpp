#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "api/sampler.h"
#include "io/machine_share.h"

namespace ringloader {
namespace {

template <typename Number>
void require_between(const char* name, Number value, Number least, Number most) {
  if (value >= least && value <= most) return;
  throw std::invalid_argument(name + (" should be " + std::to_string(least)) + " to " +
                              std::to_string(most) + ", but is " + std::to_string(value));
}

Options checked(Options options, std::size_t samples) {
  constexpr int kMost = 1024;
  require_between<std::size_t>("batch_size", options.batch_size, 1, std::size_t{1} << 48);
  require_between("world_size", options.world_size, 1, std::numeric_limits<int>::max());
  require_between("rank", options.rank, 0, options.world_size - 1);
  require_between("threads", options.threads.value_or(1), 1, kMost);
  require_between("streams", options.streams, 1, kMost);
  require_between<std::size_t>("prefetch", options.prefetch, 0, kMost);
  if (options.shuffle) {
    require_between<std::size_t>("a shuffled dataset's size", samples, 0,
                                 Stream::kLongestPermutation);
  }
  if (!options.on_warning) {
    options.on_warning = [](const std::string& text) { std::cerr << text + "\n"; };
  }
  return options;
}

}  // namespace

std::size_t Dataset::size() const { return source_->size(); }
const std::vector<std::string>& Dataset::classes() const { return source_->classes(); }

struct Loader::State {
  State(std::shared_ptr<const detail::Source> from, Options options, detail::TorchHooks hooks)
      : source(std::move(from)),
        resources{checked(std::move(options), source->size()), std::move(hooks)},
        sampler(source->size(), resources.options) {
    const std::optional<int> threads = resources.options.threads;
    resources.threads = threads ? *threads : default_thread_count();
  }

  [[nodiscard]] std::size_t batches() const {
    const Options& options = resources.options;
    return (sampler.share() + (options.drop_last ? 0 : options.batch_size - 1)) /
           options.batch_size;
  }

  void require_own_process() const {
    if (getpid() != owner) throw std::logic_error("a forked child has to make a loader of its own");
  }

  void pin(Arrays& fields) {
    Ring& ring = *resources.ring;
    ring.start_pinning(resources.hooks.driver, resources.options.cuda_device.value_or(0));
    for (Array& field : fields) field.is_pinned = ring.pin(static_cast<std::byte*>(field.data));
    if (const std::string failure = ring.pinning_failure(); !failure.empty() && !warned) {
      warned = true;
      resources.options.on_warning("ringloader cannot pin its own memory, since " + failure + ".");
    }
  }

  std::shared_ptr<const detail::Source> source;
  detail::Resources resources;
  detail::Sampler sampler;
  pid_t owner = getpid();
  std::size_t skipped = 0;
  bool warned = false;
};

struct detail::Epoch::State {
  std::shared_ptr<Loader::State> loader;
  Indices order;
  std::unique_ptr<BatchExecutor> executor;
  std::size_t submitted = 0;
  std::size_t taken = 0;

  void keep_under_way(std::size_t count) {
    const Options& options = loader->resources.options;
    for (; submitted < std::min(taken + count, loader->batches()); ++submitted) {
      const auto rest = std::span(order).subspan(submitted * options.batch_size);
      const auto indices = rest.first(std::min(options.batch_size, rest.size()));
      executor->submit({indices.begin(), indices.end()}, submitted % options.streams);
    }
    const std::size_t end = std::min(order.size(), loader->batches() * options.batch_size);
    executor->foresee(
        std::span(order).first(end).subspan(std::min(end, submitted * options.batch_size)));
  }
};

Loader::Loader(const Dataset& dataset, Options options, detail::TorchHooks hooks)
    : state_(std::make_shared<State>(dataset.source_, std::move(options), std::move(hooks))) {}

std::size_t Loader::size() const { return state_->batches(); }
std::size_t Loader::cache_hits() const {
  const std::optional<CacheKeeper>& cache = state_->resources.cache;
  return cache ? cache->usage().hits : 0;
}
void Loader::set_epoch(std::uint64_t epoch) { state_->sampler.set_epoch(epoch); }
std::size_t Loader::skipped() const { return state_->skipped; }

detail::Epoch Loader::start() {
  state_->require_own_process();
  detail::Sampler::Draw draw = state_->sampler.next_epoch();
  auto epoch = std::make_shared<detail::Epoch::State>();
  epoch->loader = state_;
  epoch->order = std::move(draw.order);
  epoch->executor = state_->source->executor(state_->resources, std::move(draw.streams));
  epoch->keep_under_way(epoch->executor->window());
  return detail::Epoch(std::move(epoch));
}

std::size_t detail::Epoch::remaining() const { return state_->loader->batches() - state_->taken; }

bool detail::Epoch::is_ready() const {
  return state_->submitted > state_->taken && state_->executor->is_ready();
}

Arrays detail::Epoch::next() {
  Loader::State& loader = *state_->loader;
  loader.require_own_process();
  Resources& resources = loader.resources;
  const bool pins = resources.options.pin_memory && !resources.hooks.may_be_capturing();
  if (pins) Ring::settle();
  state_->keep_under_way(state_->executor->window() + 1);
  ++state_->taken;
  Made made = state_->executor->take();

  resources.ring->keep_warm((state_->executor->window() + 3) * made.fields.size());
  loader.skipped += made.skipped.size();
  for (const std::string& sample : made.skipped) {
    resources.options.on_warning("ringloader skipped " + sample + ".");
  }
  if (pins) loader.pin(made.fields);
  return std::move(made.fields);
}

}  // namespace ringloader
