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

Options checked(Options options, const detail::Source& source) {
  constexpr int kMost = 1024;
  require_between<std::size_t>("batch_size", options.batch_size, 1, std::size_t{1} << 48);
  require_between("world_size", options.world_size, 1, std::numeric_limits<int>::max());
  require_between("rank", options.rank, 0, options.world_size - 1);
  require_between("threads", options.threads.value_or(1), 1, kMost);
  require_between("streams", options.streams, 1, kMost);
  require_between<std::size_t>("prefetch", options.prefetch, 0, kMost);
  if (options.shuffle) {
    require_between<std::size_t>("a shuffled dataset's size", source.size(), 0,
                                 source.sharding() != nullptr
                                     ? std::numeric_limits<std::uint32_t>::max()
                                     : Stream::kLongestPermutation);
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
        resources{checked(std::move(options), *source), std::move(hooks)},
        sampler(*source, resources.options) {
    const std::optional<int> threads = resources.options.threads;
    resources.threads = threads ? *threads : default_thread_count();
  }

  [[nodiscard]] std::size_t batches_of(std::size_t samples) const {
    const Options& options = resources.options;
    return (samples + (options.drop_last ? 0 : options.batch_size - 1)) / options.batch_size;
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
  detail::Place next;          ///< Where `begin` starts.
  detail::Place reached;       ///< What `state` saves.
  std::uint64_t followed = 0;  ///< The number of the iterator that may change `reached`.
  pid_t owner = getpid();
  std::size_t skipped = 0;
  bool warned = false;
};

struct detail::Epoch::State {
  std::shared_ptr<Loader::State> loader;
  std::uint64_t number = 0;
  Indices order;  ///< Without what `drop_last` leaves out.
  std::unique_ptr<BatchExecutor> executor;
  Place place;  ///< Behind the batches that are taken.
  std::size_t batches = 0;
  std::size_t submitted = 0;
  std::size_t taken = 0;

  [[nodiscard]] std::span<const std::int64_t> from_batch(std::size_t batch) const {
    const std::size_t size = loader->resources.options.batch_size;
    return std::span(order).subspan(std::min(order.size(), batch * size));
  }

  void keep_under_way(std::size_t count) {
    const Options& options = loader->resources.options;
    for (; submitted < std::min(taken + count, batches); ++submitted) {
      const auto rest = from_batch(submitted);
      const auto indices = rest.first(std::min(options.batch_size, rest.size()));
      executor->submit({indices.begin(), indices.end()},
                       (place.batches + submitted - taken) % options.streams);
    }
    executor->foresee(from_batch(submitted));
  }

  Made take(bool is_early) {
    const auto note = [&] {
      if (const auto drawn = std::exchange(executor->drawn, {})) {
        place.streams[place.batches % place.streams.size()] = *drawn;
      }
      place.parts.back().samples += from_batch(taken).size() - from_batch(taken + 1).size();
      ++place.batches;
      ++taken;
      if (!is_early) publish();
    };
    executor->await();
    Made made;
    try {
      made = executor->take();
    } catch (...) {
      note();
      throw;
    }
    note();
    return made;
  }

  void publish() const {
    if (loader->followed != number) return;
    loader->reached = taken == batches ? Place{place.epoch + 1} : place;
  }
};

Loader::Loader(const Dataset& dataset, Options options, detail::TorchHooks hooks)
    : state_(std::make_shared<State>(dataset.source_, std::move(options), std::move(hooks))) {}

std::size_t Loader::size() const { return state_->batches_of(state_->sampler.share()); }
std::size_t Loader::cache_hits() const {
  const std::optional<CacheKeeper>& cache = state_->resources.cache;
  return cache ? cache->usage().hits : 0;
}
std::size_t Loader::skipped() const { return state_->skipped; }

std::uint64_t Loader::epoch() const { return state_->next.epoch; }

void Loader::set_epoch(std::uint64_t epoch) {
  if (epoch == state_->next.epoch && !state_->next.parts.empty()) return;  // A loaded state's.
  state_->reached = state_->next = {epoch};
  ++state_->followed;
}

std::string Loader::state() const {
  return text_of(state_->reached, *state_->source, state_->resources.options);
}

void Loader::load_state(const std::string& state) {
  state_->reached = state_->next = place_in(state, *state_->source, state_->resources.options);
  ++state_->followed;
}

detail::Epoch Loader::start() {
  state_->require_own_process();
  const Options& options = state_->resources.options;
  auto epoch = std::make_shared<detail::Epoch::State>();
  detail::Place& place = epoch->place = state_->next;
  if (place.parts.empty()) place.parts.push_back({static_cast<std::uint64_t>(options.world_size)});
  place.streams.resize(options.streams);
  detail::Sampler::Draw draw = state_->sampler.draw(place);
  epoch->loader = state_;
  epoch->batches = state_->batches_of(draw.order.size());
  epoch->order = std::move(draw.order);
  epoch->order.resize(std::min(epoch->order.size(), epoch->batches * options.batch_size));
  epoch->executor = state_->source->executor(state_->resources, std::move(draw.streams));
  epoch->executor->expect(epoch->order);
  epoch->keep_under_way(epoch->executor->window());
  state_->next = {place.epoch + 1};
  epoch->number = ++state_->followed;
  epoch->publish();
  return detail::Epoch(std::move(epoch));
}

std::size_t detail::Epoch::remaining() const { return state_->batches - state_->taken; }
void detail::Epoch::hand_out() { state_->publish(); }

bool detail::Epoch::is_ready() const {
  return state_->submitted > state_->taken && state_->executor->is_ready();
}

Arrays detail::Epoch::next(bool is_early) {
  Loader::State& loader = *state_->loader;
  loader.require_own_process();
  Resources& resources = loader.resources;
  const bool pins = resources.options.pin_memory && !resources.hooks.may_be_capturing();
  if (pins) Ring::settle();
  state_->keep_under_way(state_->executor->window() + 1);
  Made made = state_->take(is_early);

  resources.ring->keep_warm((state_->executor->window() + 3) * made.fields.size());
  loader.skipped += made.skipped.size();
  for (const std::string& sample : made.skipped) {
    resources.options.on_warning("ringloader skipped " + sample + ".");
  }
  if (pins) loader.pin(made.fields);
  return std::move(made.fields);
}

}  // namespace ringloader
