// A state is words and numbers with spaces between them:
//
//   ringloader 1 epoch E samples N counts C seed S shuffle B rank R batch_size Z batches K salt A
//   parts P (WORLD_SIZE SAMPLES)... streams T (TORCH'S_DRAWS PYTHON'S_DRAWS)... end
//
// B is 0 without shuffling, 1 with it, or for shards 2 more than the buffer's length. C is a
// checksum of the shards' counts, or 0.
#include "api/place.h"

#include <zlib.h>

#include <sstream>

namespace ringloader::detail {
namespace {

constexpr std::uint64_t kVersion = 1;

std::uint64_t shuffling(const Source& source, const Options& options) {
  if (!options.shuffle) return 0;
  return source.sharding() != nullptr ? 2 + source.sharding()->shuffle_buffer : 1;
}

std::uint64_t checksum_of_counts(const Source& source) {
  if (source.sharding() == nullptr) return 0;
  const auto bytes = std::as_bytes(std::span(source.sharding()->counts));
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

class Reader {
 public:
  explicit Reader(const std::string& text) : in_(text) { in_.imbue(std::locale::classic()); }

  void word(const char* expected) {
    std::string found;
    if (!(in_ >> found) || found != expected) refuse();
  }

  std::uint64_t number(const char* name = nullptr, std::uint64_t most = ~0ULL) {
    if (name != nullptr) word(name);
    std::uint64_t value = 0;
    if (!(in_ >> value) || value > most) refuse();
    return value;
  }

  [[noreturn]] static void refuse() {
    throw std::invalid_argument("the state is damaged, or is not one of ringloader's C++ loader");
  }

 private:
  std::istringstream in_;
};

}  // namespace

std::string text_of(const Place& place, const Source& source, const Options& options) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << "ringloader " << kVersion << " epoch " << place.epoch << " samples " << source.size()
      << " counts " << checksum_of_counts(source) << " seed " << options.seed << " shuffle "
      << shuffling(source, options) << " rank " << options.rank << " batch_size "
      << options.batch_size << " batches " << place.batches << " salt " << place.salt << " parts "
      << place.parts.size();
  for (const auto [world_size, samples] : place.parts) out << ' ' << world_size << ' ' << samples;
  out << " streams " << place.streams.size();
  for (const auto [torch, python] : place.streams) out << ' ' << torch << ' ' << python;
  out << " end";
  return out.str();
}

Place place_in(const std::string& text, const Source& source, const Options& options) {
  Reader in(text);
  if (const std::uint64_t version = in.number("ringloader"); version != kVersion) {
    throw std::invalid_argument("the state has format " + std::to_string(version) +
                                ", but this ringloader reads only " + std::to_string(kVersion));
  }
  Place place{in.number("epoch", std::numeric_limits<std::uint32_t>::max())};
  std::string misfit;
  for (const auto& [name, now] : {std::pair<const char*, std::uint64_t>{"samples", source.size()},
                                  {"counts", checksum_of_counts(source)},
                                  {"seed", options.seed},
                                  {"shuffle", shuffling(source, options)}}) {
    if (in.number(name) != now) misfit = name;
  }
  bool is_alike = std::cmp_equal(in.number("rank"), options.rank);
  is_alike &= in.number("batch_size") == options.batch_size;
  place.batches = in.number("batches");
  place.salt = in.number("salt");
  std::uint64_t done = 0;
  for (auto count = in.number("parts"); count > 0; --count) {
    const Place::Part part{in.number(nullptr, std::numeric_limits<int>::max()), in.number()};
    if (part.world_size == 0) Reader::refuse();
    place.parts.push_back(part);
    done += part.world_size * part.samples;
  }
  const std::uint64_t most_draws = std::uint64_t{1} << 36;  // They are drawn again.
  for (auto count = in.number("streams"); count > 0; --count) {
    place.streams.push_back({in.number(nullptr, most_draws), in.number(nullptr, most_draws)});
  }
  in.word("end");
  if (place.parts.empty()) return {place.epoch};
  if (!misfit.empty()) {
    throw std::invalid_argument("the state does not fit this loader: it is from mid-epoch, and \"" +
                                misfit + "\" has changed");
  }
  if (std::cmp_not_equal(place.parts.back().world_size, options.world_size)) {
    place.parts.push_back({static_cast<std::uint64_t>(options.world_size)});
  } else if (is_alike && std::cmp_equal(place.streams.size(), options.streams)) {
    return place;
  }
  // The streams cannot go on, and must not repeat the epoch's first draws.
  return {place.epoch, place.parts, 0, done};
}

}  // namespace ringloader::detail
