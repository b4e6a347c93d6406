#include "image/baseline/decoder.h"

#include <algorithm>
#include <limits>

#include "image/baseline/runs.h"
#include "image/baseline/samples.h"
#include "image/baseline/skim.h"

namespace ringloader {
namespace {

using baseline::Checkpoint;
using baseline::Header;

constexpr std::size_t kScanBytesPerWord = 267;  // So that an index takes 3%.

/// An index is the spacing, in units, and then the checkpoints.
struct Checkpoints {
  SeekIndex words;
  [[nodiscard]] std::size_t spacing() const { return words[0]; }
  [[nodiscard]] std::size_t count() const { return words.size() - 1; }
  [[nodiscard]] Checkpoint operator[](std::size_t i) const { return Checkpoint(words[1 + i]); }
};

/// The units that `region` is made from.
Rect units_under(const Header& header, Rect region) {
  const auto along = [](Range pixels, int sampling, int length) {
    // Upsampling reads the next chroma sample, which is two pixels wide.
    const int margin = sampling == 2 ? 2 : 0;
    return Range{std::max(pixels.begin - margin, 0) / (8 * sampling),
                 (std::min(pixels.end + margin, length) - 1) / (8 * sampling) + 1};
  };
  return {along(region.rows, header.sampling.height, header.size.height),
          along(region.columns, header.sampling.width, header.size.width)};
}

baseline::Planes make_planes(const Header& header, Rect units, Buffer& storage) {
  baseline::Planes planes;
  std::array<std::size_t, 4> ends{};
  for (int i = 0; i < header.components; ++i) {
    const Size unit = i == 0 ? header.unit_pixels() : Size{8, 8};
    planes[i].rect = {{units.rows.begin * unit.height, units.rows.end * unit.height},
                      {units.columns.begin * unit.width, units.columns.end * unit.width}};
    planes[i].stride = whole_vectors(planes[i].rect.columns.length());
    ends[i + 1] = ends[i] + planes[i].stride * planes[i].rect.rows.length();
  }
  std::uint8_t* const data = storage.reset(ends[header.components]);
  for (int i = 0; i < header.components; ++i) planes[i].data = data + ends[i];
  return planes;
}

void thin_out(Checkpoints all, std::size_t scan_bytes, std::vector<std::uint64_t>& index) {
  const std::size_t words = scan_bytes / kScanBytesPerWord;
  if (words < 2) return;
  const std::size_t spacing = (all.count() - 1) / (words - 1) + 1;
  index.push_back(spacing);
  for (std::size_t i = 0; i < all.count(); i += spacing) index.push_back(all[i].word());
}

}  // namespace

struct BaselineDecoder::Memory {
  Header header;
  baseline::SkimMemory skim;
  baseline::RunMemory run;
  std::vector<std::uint64_t> checkpoints;
  std::vector<baseline::BlockRun> runs;
  Buffer scan;
  Buffer planes;
  Buffer rows;

  [[nodiscard]] std::size_t unit_at(int row, int column) const {
    return static_cast<std::size_t>(row) * header.units().width + column;
  }

  bool make_planes_of(baseline::Scan data, Checkpoints starts, Rect units,
                      const baseline::Planes& out) {
    runs.clear();
    for (int row = units.rows.begin; row < units.rows.end; ++row) {
      const std::size_t unit = unit_at(row, units.columns.begin);
      runs.push_back({starts[unit / starts.spacing()], static_cast<int>(unit % starts.spacing())});
    }
    const int width = units.columns.length();
    bool is_sound = true;
    const auto transform = [&](std::size_t row, const std::int16_t* blocks) {
      is_sound &= transform_units(header, blocks, width, static_cast<int>(row), out);
    };
    return decode_runs(header, data, runs, width, run, std::cref(transform)) && is_sound;
  }
};

BaselineDecoder::BaselineDecoder() = default;
BaselineDecoder::~BaselineDecoder() = default;

bool BaselineDecoder::has_sound_header(Bytes file) {
  if (!memory_) memory_ = std::make_unique<Memory>();
  return parse_header(file, memory_->header);
}

std::optional<View> BaselineDecoder::decode(Bytes file, Rect region, Seeking seeking,
                                            Buffer& storage) {
  new_index_.clear();
  if (!baseline::has_kernels() || file.size() * 8 >> Checkpoint::kPositionBits != 0) {
    return std::nullopt;
  }
  if (!memory_) memory_ = std::make_unique<Memory>();
  Memory& memory = *memory_;
  const Header& header = memory.header;
  if (!parse_header(file, memory.header) || region.rows.end > header.size.height ||
      region.columns.end > header.size.width) {
    return std::nullopt;
  }
  const Rect even{region.rows, {region.columns.begin & ~1, region.columns.end}};
  const Rect units = units_under(header, even);
  const std::size_t end = memory.unit_at(units.rows.end - 1, units.columns.end);
  const auto all_units = static_cast<std::size_t>(header.units().area());

  Checkpoints starts{seeking.known};
  // In a nearly empty file checkpoints are so far apart that skimming is quicker.
  const bool is_known = !starts.words.empty() &&
                        starts.count() == (all_units - 1) / starts.spacing() + 1 &&
                        starts.spacing() <= static_cast<std::size_t>(header.units().width);
  const std::size_t behind = is_known ? (end - 1) / starts.spacing() + 1 : 0;
  const baseline::Scan scan = baseline::unstuff(header.scan,
                                                is_known && behind < starts.count()
                                                    ? starts[behind].position()
                                                    : std::numeric_limits<std::size_t>::max(),
                                                memory.scan);
  if (!is_known) {
    const bool makes_index = seeking.makes_index && seeking.known.empty();
    memory.checkpoints.assign(1, 1);
    if (!skim(header, scan, makes_index ? all_units : end, memory.skim, memory.checkpoints)) {
      return std::nullopt;
    }
    starts = {memory.checkpoints};
    if (makes_index) thin_out(starts, scan.bits / 8, new_index_);
  }

  const baseline::Planes planes = make_planes(header, units, memory.planes);
  if (!memory.make_planes_of(scan, starts, units, planes)) return std::nullopt;
  const View image = make_image(storage, even.size());
  convert_colours(header, planes, even, image, memory.rows);
  return image.part({{0, image.size.height}, region.columns.shifted(-even.columns.begin)});
}

}  // namespace ringloader
