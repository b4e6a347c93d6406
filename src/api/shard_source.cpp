// Datasets of tar shards. A sample's index is its number when they are laid end to end.
#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <charconv>
#include <numeric>
#include <unordered_map>

#include "api/image_executor.h"
#include "api/shard_reader.h"
#include "net/url.h"

namespace ringloader {
namespace detail {
namespace {

template <typename Number>
std::optional<Number> number_in(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// Expands each `{first..last}` from `from` on.
void expand(const std::string& pattern, std::size_t from, std::vector<std::string>& shards) {
  constexpr std::size_t kMostShards = 1 << 22;
  const std::size_t open = pattern.find('{', from);
  const std::size_t dots = pattern.find("..", open);
  const std::size_t close = pattern.find('}', dots);
  if (close == std::string::npos) return shards.push_back(pattern);
  const std::string low = pattern.substr(open + 1, dots - open - 1);
  const auto first = number_in<std::uint32_t>(low);
  const auto last = number_in<std::uint32_t>(pattern.substr(dots + 2, close - dots - 2));
  if (!first || !last || *first > *last) return expand(pattern, open + 1, shards);
  for (std::uint64_t number = *first; number <= *last; ++number) {
    if (shards.size() >= kMostShards) {
      throw std::invalid_argument("tar_shards takes at most " + std::to_string(kMostShards) +
                                  " shards");
    }
    std::string digits = std::to_string(number);
    digits.insert(0, low.size() - std::min(low.size(), digits.size()), '0');
    expand(pattern.substr(0, open) + digits + pattern.substr(close + 1), open, shards);
  }
}

struct Shards {
  std::vector<std::string> locations;
  ShardOptions options;
  Images images;

  [[nodiscard]] ShardReader::Setting setting(std::shared_ptr<net::Downloads> downloads,
                                             std::function<void()> attend) const {
    std::vector<std::string> endings = options.image;
    if (!options.target.empty()) endings.push_back(options.target);
    return {std::move(endings), options.target.empty(), images.storage.max_bytes,
            std::move(downloads), std::move(attend)};
  }
};

std::vector<std::size_t> count_samples(const Shards& shards) {
  Connection connection(shards.images.storage, shards.images.began);
  const auto setting = shards.setting(std::make_shared<net::Downloads>(connection.storage), [&] {
    if (shards.images.uses_s3) connection.attend();
  });
  setting.attend();
  std::vector<std::size_t> counts;
  for (const std::string& location : shards.locations) {
    try {
      ShardReader reader(location, setting);
      for (counts.push_back(0); reader.next();) ++counts.back();
    } catch (const BadArchive& error) {
      throw Error(net::redacted(location) + ": " + error.what() + ".");
    }
  }
  return counts;
}

/// Reads each shard once, as far as the epoch needs it, and holds what comes before its turn.
class ShardExecutor final : public ImageExecutor {
 public:
  ShardExecutor(const Shards& shards, const Sharding& sharding, std::size_t size,
                Resources& resources, std::vector<Stream> streams)
      : ImageExecutor(shards.images, size, resources, std::move(streams)),
        shards_(shards),
        setting_(shards.setting(downloads, [this] { attend(); })),
        starts_(sharding.counts.size() + 1),
        cursors_(sharding.counts.size()),
        is_wanted_(size) {
    std::partial_sum(sharding.counts.begin(), sharding.counts.end(), starts_.begin() + 1);
  }

  void expect(std::span<const std::int64_t> indices) override {
    for (const std::int64_t index : indices) {
      is_wanted_[index] = true;
      const std::size_t shard = shard_of(index);
      if (cursors_[shard].wanted++ == 0) unopened_.push_back(shard);
    }
  }

  void submit(Indices indices, std::size_t stream) override {
    std::vector<Sample> samples;
    std::vector<std::string> flaws;
    std::string broken;
    for (const std::int64_t index : indices) read_up_to(shard_of(index), index);
    for (const std::int64_t index : indices) {
      const std::size_t shard = shard_of(index);
      const std::string name = net::redacted(shards_.locations[shard]);
      if (const auto held = held_.extract(index)) {
        const std::string flaw = add(index, name, held.mapped(), samples);
        if (!flaw.empty()) flaws.push_back(flaw);
      } else if (broken.empty()) {
        broken = name + ": " + cursors_[shard].failure + ".";
      }
    }
    if (!broken.empty()) return submit_error(std::make_exception_ptr(Error(broken)));
    submit_samples(std::move(samples), stream, std::move(flaws));
  }

 private:
  struct Cursor {
    std::unique_ptr<ShardReader> reader;
    std::size_t read = 0;
    std::size_t wanted = 0;  ///< Of the samples that are not read yet.
    std::string failure;
  };

  [[nodiscard]] std::size_t shard_of(std::size_t index) const {
    return std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  }

  /// A shuffle draws from all that its buffer holds, which may be many small shards.
  void limit_open_shards() {
    constexpr std::size_t kMostOpen = 16;
    std::erase_if(opened_, [&](std::size_t shard) { return !cursors_[shard].reader; });
    if (opened_.size() < kMostOpen) return;
    const std::size_t least = *std::ranges::min_element(
        opened_, {}, [&](std::size_t shard) { return cursors_[shard].wanted; });
    read_up_to(least, starts_[least + 1] - 1);
  }

  /// With the next two, so that their first parts are fetched ahead.
  void open_next() {
    for (std::size_t ahead = 0; ahead < std::min<std::size_t>(unopened_.size(), 3); ++ahead) {
      Cursor& cursor = cursors_[unopened_[ahead]];
      if (cursor.reader) continue;
      cursor.reader = std::make_unique<ShardReader>(shards_.locations[unopened_[ahead]], setting_);
    }
    opened_.push_back(unopened_.front());
    unopened_.pop_front();
  }

  void read_up_to(std::size_t shard, std::size_t index) {
    Cursor& cursor = cursors_[shard];
    if (!unopened_.empty() && unopened_.front() == shard) {
      limit_open_shards();
      open_next();
    }
    const std::size_t stated = starts_[shard + 1] - starts_[shard];
    const auto miscounted = [&](const std::string& count) {
      return BadArchive("it has " + count + " samples, but counts says " + std::to_string(stated));
    };
    try {
      while (cursor.reader && starts_[shard] + cursor.read <= index) {
        std::optional<RawSample> sample = cursor.reader->next();
        if (!sample) throw miscounted(std::to_string(cursor.read));
        const std::size_t own = starts_[shard] + cursor.read++;
        if (cursor.read == stated && cursor.reader->next()) throw miscounted("more");
        if (!is_wanted_[own]) continue;
        held_.emplace(own, std::move(*sample));
        if (--cursor.wanted == 0) cursor.reader.reset();
      }
    } catch (const BadArchive& error) {
      cursor.failure = error.what();
      cursor.reader.reset();
    }
  }

  /// Returns what is wrong with the sample, if anything is.
  std::string add(std::int64_t index, const std::string& shard, const RawSample& raw,
                  std::vector<Sample>& samples) const {
    const ShardOptions& options = shards_.options;
    const auto name = [&](const std::string& suffix) {
      return shard + " (" + raw.key + suffix + ")";
    };
    const auto ending = std::ranges::find_if(
        options.image, [&](const std::string& each) { return raw.members.contains(each); });
    if (ending == options.image.end())
      return name("") + ": it has no " + boost::join(options.image, " or ");
    std::optional<std::int64_t> target = index;
    if (!options.target.empty()) {
      const auto member = raw.members.find(options.target);
      if (member == raw.members.end()) return name("") + ": it has no " + options.target;
      std::string text(member->second->bytes().begin(), member->second->bytes().end());
      if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
      target = number_in<std::int64_t>(boost::trim_copy(text, std::locale::classic()));
      if (!target) return name("." + options.target) + ": it holds no integer";
    }
    samples.push_back({index, *target, {name("." + *ending), {}, {}, raw.members.at(*ending)}});
    return {};
  }

  const Shards& shards_;
  const ShardReader::Setting setting_;
  std::vector<std::size_t> starts_;
  std::vector<Cursor> cursors_;
  std::vector<bool> is_wanted_;       ///< No index comes twice in a rank's epoch.
  std::deque<std::size_t> unopened_;  ///< In the order of their first use.
  std::vector<std::size_t> opened_;
  std::unordered_map<std::size_t, RawSample> held_;
};

class ShardSource final : public Source {
 public:
  ShardSource(Shards shards, const std::vector<std::size_t>& counts)
      : Source(std::reduce(counts.begin(), counts.end())),
        shards_(std::move(shards)),
        sharding_{counts, shards_.options.shuffle_buffer} {}

  [[nodiscard]] const Sharding* sharding() const override { return &sharding_; }

  std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                          std::vector<Stream> streams) const override {
    return std::make_unique<ShardExecutor>(shards_, sharding_, size(), resources,
                                           std::move(streams));
  }

 private:
  const Shards shards_;
  const Sharding sharding_;
};

}  // namespace
}  // namespace detail

Dataset tar_shards(const std::vector<std::string>& shards, const transforms::Transform& transform,
                   ShardOptions options, Storage storage) {
  std::vector<std::string> locations;
  for (const std::string& pattern : shards) detail::expand(pattern, 0, locations);
  std::vector<std::size_t> counts = std::move(options.counts);
  if (counts.size() == 1) counts = std::vector(locations.size(), counts[0]);
  if (locations.empty() || options.image.empty()) {
    throw std::invalid_argument("tar_shards needs a shard, and an ending for the image");
  }
  if (!counts.empty() && counts.size() != locations.size()) {
    throw std::invalid_argument("counts should have a number for each of " +
                                std::to_string(locations.size()) + " shards");
  }
  for (std::string& ending : options.image) boost::to_lower(ending, std::locale::classic());
  boost::to_lower(options.target, std::locale::classic());
  const detail::Shards all{
      locations, std::move(options), {transform, std::move(storage), locations}};
  return Dataset(
      std::make_shared<detail::ShardSource>(all, counts.empty() ? count_samples(all) : counts));
}

}  // namespace ringloader
