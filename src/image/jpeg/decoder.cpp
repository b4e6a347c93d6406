#include "image/jpeg/decoder.h"

#include <algorithm>
#include <utility>

#include "image/jpeg/progressive.h"
#include "image/jpeg/runs.h"
#include "image/jpeg/samples.h"
#include "image/jpeg/skim.h"

namespace ringloader {
namespace {

using jpeg::Checkpoint;
using jpeg::Header;

constexpr std::size_t kScanBytesPerWord = 267;  // So that an index takes 3%.

/// A baseline file's index is the spacing, in units, and then the checkpoints.
struct Checkpoints {
  SeekIndex words;
  std::size_t first_unit = 0;
  [[nodiscard]] std::size_t spacing() const { return words[0]; }
  [[nodiscard]] std::size_t count() const { return words.size() - 1; }
  [[nodiscard]] Checkpoint operator[](std::size_t i) const { return Checkpoint(words[1 + i]); }

  /// In a nearly empty file they are so far apart that skimming is quicker.
  [[nodiscard]] bool suit(Size units) const {
    return !words.empty() && spacing() > 0 && std::cmp_less_equal(spacing(), units.width) &&
           count() == (units.area() - 1) / spacing() + 1;
  }
};

Range from_even(Range columns) { return {columns.begin & ~1, columns.end}; }

/// The units that `region` is made from.
Rect units_under(const Header& header, Rect region) {
  const auto along = [&](Range pixels, int Size::* axis) {
    // Upsampling reads the next chroma sample, which is two pixels wide.
    const int margin = header.subsampling().*axis == 2 ? 2 : 0;
    const int unit = header.unit_pixels().*axis;
    return Range{std::max(pixels.begin - margin, 0) / unit,
                 (std::min(pixels.end + margin, header.size.*axis) - 1) / unit + 1};
  };
  return {along(region.rows, &Size::height), along(region.columns, &Size::width)};
}

jpeg::Planes make_planes(const Header& header, Rect units, Buffer& storage) {
  jpeg::Planes planes;
  std::array<std::size_t, 4> ends{};
  for (int i = 0; i < header.components; ++i) {
    const Size unit{8 * header.sampling_of(i).height, 8 * header.sampling_of(i).width};
    planes[i].rect = {{units.rows.begin * unit.height, units.rows.end * unit.height},
                      {units.columns.begin * unit.width, units.columns.end * unit.width}};
    constexpr std::ptrdiff_t kStep = jpeg::Plane::kWidestWrite;
    planes[i].stride = (planes[i].rect.columns.length() + kStep - 1) / kStep * kStep;
    ends[i + 1] = ends[i] + planes[i].stride * planes[i].rect.rows.length();
  }
  std::uint8_t* const data = storage.reset(ends[header.components]);
  for (int i = 0; i < header.components; ++i) planes[i].data = data + ends[i];
  return planes;
}

/// Of two numbers of units that are passed over. Those that are decoded count several times.
double ratio_of_work(std::size_t one, std::size_t other, std::int64_t decoded) {
  return static_cast<double>(one + decoded) / static_cast<double>(other + decoded);
}

void thin_out(Checkpoints all, std::size_t scan_bytes, std::vector<std::uint64_t>& index) {
  const std::size_t words = scan_bytes / kScanBytesPerWord;
  if (words < 2) return;
  const std::size_t spacing = (all.count() - 1) / (words - 1) + 1;
  index.push_back(spacing);
  for (std::size_t i = 0; i < all.count(); i += spacing) index.push_back(all[i].word());
}

}  // namespace

struct JpegDecoder::Memory {
  Header header;
  jpeg::Unstuffer unstuff;
  jpeg::SkimMemory skim;
  jpeg::RunMemory run;
  jpeg::ProgressiveMemory progressive;
  std::vector<std::uint64_t> checkpoints;
  std::vector<jpeg::BlockRun> runs;
  Buffer scan;
  Rect region;
  jpeg::Planes planes;
  Buffer samples;
  Buffer chroma_rows;
  Buffer some_pixels;
};

JpegDecoder::JpegDecoder() = default;
JpegDecoder::~JpegDecoder() = default;

bool JpegDecoder::has_sound_header(Bytes file) {
  if (!memory_) memory_ = std::make_unique<Memory>();
  return parse_header(file, memory_->header);
}

bool JpegDecoder::decode_baseline(Rect units, Seeking seeking, const Sink& sink) {
  Memory& memory = *memory_;
  const Header& header = memory.header;
  const auto unit_at = [width = header.units().width](int row, int column) {
    return static_cast<std::size_t>(row) * width + column;
  };
  const auto all_units = static_cast<std::size_t>(header.units().area());
  const std::size_t interval = header.restart_interval;
  const std::size_t top = unit_at(units.rows.begin, units.columns.begin);
  const std::size_t first_needed = interval > 0 ? top / interval * interval : 0;
  const std::size_t end_needed = unit_at(units.rows.end - 1, units.columns.end);
  const bool makes_index = seeking.makes_index && seeking.known.empty();
  const std::size_t end = makes_index ? all_units : end_needed;

  Checkpoints starts{seeking.known};
  const bool is_known = starts.suit(header.units());
  jpeg::Unstuffer::Enough enough{.intervals = interval > 0 ? (end - 1) / interval + 1 : 1};
  if (is_known && (end - 1) / starts.spacing() + 1 < starts.count()) {
    enough.bits = starts[(end - 1) / starts.spacing() + 1].position();
  }
  const jpeg::Scan scan = memory.unstuff(
      header.scan, enough, memory.scan.reset(header.scan.size() + jpeg::Scan::kSlack));
  if (!is_known) {
    const std::size_t first = makes_index ? 0 : first_needed;
    memory.checkpoints.assign(1, 1);
    if (!skim(header, scan, first, end, memory.skim, memory.checkpoints)) return false;
    starts = {memory.checkpoints, first};
  }
  if (makes_index) thin_out(starts, scan.bits / 8, new_index_);
  const std::size_t skimmed = is_known ? 0 : makes_index ? all_units : end_needed - first_needed;
  cost_without_index_ = ratio_of_work(end_needed - first_needed, skimmed, 4 * units.size().area());

  memory.runs.clear();
  for (int row = units.rows.begin; row < units.rows.end; ++row) {
    const std::size_t unit = unit_at(row, units.columns.begin);
    const std::size_t skipped = unit % starts.spacing();
    memory.runs.push_back({starts[(unit - starts.first_unit) / starts.spacing()], unit - skipped,
                           static_cast<int>(skipped)});
  }
  return decode_runs(header, scan, memory.runs, units.columns.length(), memory.run, sink);
}

bool JpegDecoder::decode_progressive(Rect units, Seeking seeking, const Sink& sink) {
  const Header& header = memory_->header;
  const std::size_t lines = count_lines(header);
  const bool makes_index = seeking.makes_index && seeking.known.empty() &&
                           8 * lines * sizeof(std::uint64_t) < header.scan.size();
  const Size all = header.units();
  const std::size_t needed = Size{units.rows.end, all.width}.area();
  const Size with_index{units.rows.length(), units.columns.end};
  const std::size_t read = seeking.known.size() == lines ? with_index.area()
                           : makes_index                 ? all.area()
                                                         : needed;
  cost_without_index_ = ratio_of_work(needed, read, 3 * units.size().area());
  const jpeg::ProgressiveRequest request{
      units, seeking.known.size() == lines ? seeking.known : SeekIndex(),
      makes_index ? &new_index_ : nullptr};
  return jpeg::decode_progressive(header, request, memory_->progressive, sink);
}

bool JpegDecoder::decode_samples(Bytes file, Rect region, Seeking seeking) {
  new_index_.clear();
  cost_without_index_ = 1;
  if (!jpeg::has_kernels() || file.size() * 8 >> Checkpoint::kPositionBits != 0 ||
      !has_sound_header(file)) {
    return false;
  }
  const Header& header = memory_->header;
  if (region.rows.end > header.size.height || region.columns.end > header.size.width) return false;
  memory_->region = region;
  const Rect units = units_under(header, {region.rows, from_even(region.columns)});
  const jpeg::Planes& planes = memory_->planes = make_planes(header, units, memory_->samples);
  bool is_in_range = true;
  const auto transform = [&](std::size_t row, const std::int16_t* blocks) {
    is_in_range &=
        transform_units(header, blocks, units.columns.length(), static_cast<int>(row), planes);
  };
  if (!(header.passes.empty() ? decode_baseline(units, seeking, std::cref(transform))
                              : decode_progressive(units, seeking, std::cref(transform)))) {
    new_index_.clear();
    return false;
  }
  return is_in_range;
}

View JpegDecoder::pixels_of(Range rows, Buffer* storage) {
  Memory& memory = *memory_;
  const Rect even{rows.shifted(memory.region.rows.begin), from_even(memory.region.columns)};
  const View image = make_image(storage != nullptr ? *storage : memory.some_pixels, even.size());
  convert_colours(memory.header, memory.planes, even, image, memory.chroma_rows);
  return image.part({{0, image.size.height}, memory.region.columns.shifted(-even.columns.begin)});
}

std::optional<View> JpegDecoder::decode(Bytes file, Rect region, Seeking seeking, Buffer& storage) {
  if (!decode_samples(file, region, seeking)) return std::nullopt;
  return pixels_of({0, region.rows.length()}, &storage);
}

}  // namespace ringloader
