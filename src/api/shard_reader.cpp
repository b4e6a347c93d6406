#include "api/shard_reader.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/join.hpp>
#include <system_error>

#include "net/url.h"

namespace ringloader::detail {
namespace {

constexpr std::size_t kPartBytes = 2 << 20;  // As in Python, with which it shares the disk cache.
constexpr std::size_t kMostParts = 16;

/// A member's key and ending, or nothing if it belongs to no sample.
std::optional<std::pair<std::string, std::string>> split(const std::string& path) {
  const std::size_t name = path.rfind('/') + 1;
  const std::size_t dot = path.find('.', name);
  const std::string top = path.substr(0, path.find('/'));
  if (dot == name || dot == std::string::npos || (top.starts_with("__") && top.ends_with("__"))) {
    return std::nullopt;
  }
  return std::pair(path.substr(0, dot),
                   boost::to_lower_copy(path.substr(dot + 1), std::locale::classic()));
}

bool is_image(std::string_view ending) {
  constexpr std::array kImages{"jpg",  "jpeg", "jpe", "jfif", "png", "webp", "gif",
                               "avif", "ppm",  "pgm", "pbm",  "bmp", "tif",  "tiff"};
  return std::ranges::find(kImages, ending) != kImages.end();
}

}  // namespace

ShardReader::ShardReader(std::string location, const Setting& setting)
    : location_(std::move(location)),
      setting_(setting),
      part_bytes_(std::min(kPartBytes, setting.max_bytes)),
      tar_(setting.max_bytes) {
  if (net::is_url(location_)) start_part();
}

ShardReader::~ShardReader() {
  if (gzip_) inflateEnd(&*gzip_);
}

void ShardReader::start_part() {
  parts_.push_back(setting_.downloads->add({location_, offset_, part_bytes_, {}, part_.redirect}));
  offset_ += part_bytes_;
}

ShardReader::Chunk ShardReader::download() {
  if (parts_.empty()) return {};
  while (!parts_.front()->wait(std::chrono::milliseconds(20))) setting_.attend();
  net::Response part = parts_.front()->take();
  parts_.pop_front();
  if (part.problem) throw BadArchive(part.problem->cause);
  if (!has_begun_) offset_ = part.body.bytes().size();
  if (has_begun_ && (part.validator != part_.validator || part.total != part_.total)) {
    throw BadArchive("it has changed while it was read");
  }
  part_ = std::move(part);
  while (parts_.size() < kMostParts && offset_ < part_.total) start_part();
  return part_.body.bytes();
}

ShardReader::Chunk ShardReader::read() {
  if (net::is_url(location_)) return download();
  if (!has_begun_) file_.open(location_, std::ios::binary);
  if (file_.is_open()) file_.read(part_.body.reset<char>(kPartBytes), kPartBytes);
  if (!file_.is_open() || file_.bad()) throw BadArchive(std::generic_category().message(errno));
  return part_.body.bytes().first(file_.gcount());
}

ShardReader::Chunk ShardReader::read_plain() {
  const auto feed = [](z_stream& stream, Chunk chunk) {
    stream.next_in = const_cast<std::uint8_t*>(chunk.data());
    stream.avail_in = static_cast<uInt>(chunk.size());
  };
  if (!gzip_) {
    const Chunk chunk = read();
    if (std::exchange(has_begun_, true)) return chunk;
    const std::string_view start(reinterpret_cast<const char*>(chunk.data()), chunk.size());
    if (start.starts_with("\xFD"
                          "7zXZ") ||
        start.starts_with("\x28\xB5\x2F\xFD") ||
        (start.starts_with("BZh") && start.find("1AY&SY") == 4)) {
      throw BadArchive("it is compressed with xz, zstd or bzip2, which only Python's loader reads");
    }
    if (!start.starts_with("\x1F\x8B\x08")) return chunk;
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&gzip_.emplace(), kGzipWindow) != Z_OK) throw std::bad_alloc();
    feed(*gzip_, chunk);
  }
  z_stream& stream = *gzip_;
  stream.next_out = inflated_.reset(kPartBytes);
  for (stream.avail_out = kPartBytes; stream.avail_out == kPartBytes;) {
    if (stream.avail_in == 0) feed(stream, read());
    if (stream.avail_in == 0 && !is_inside_gzip_) break;
    if (!is_inside_gzip_ && *stream.next_in == 0) {  // Padding.
      feed(stream, {stream.next_in + 1, stream.avail_in - 1});
      continue;
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) {
      throw BadArchive(std::string("its gzip stream cannot be read: ") +
                       (stream.msg != nullptr ? stream.msg : "it is truncated"));
    }
    is_inside_gzip_ = status == Z_OK;
    if (!is_inside_gzip_) inflateReset(&stream);
  }
  return inflated_.bytes().first(kPartBytes - stream.avail_out);
}

std::optional<RawSample> ShardReader::next() {
  while (!input_.empty() || !(input_ = read_plain()).empty()) {
    const std::optional<TarReader::Member> member = tar_.next(input_);
    const auto parts = member ? split(member->name) : std::nullopt;
    if (!member || !parts) continue;
    const auto& [key, ending] = *parts;
    if (std::ranges::count(setting_.endings, ending) == 0 &&
        !(setting_.has_only_images && is_image(ending))) {
      has_strays_ = true;
      continue;
    }
    if (!member->target.empty()) {
      throw BadArchive(member->name + " is a link. Make the shard with `tar --dereference`");
    }
    has_samples_ = true;
    RawSample whole = key == sample_.key ? RawSample{} : std::exchange(sample_, {key, {}});
    const auto contents = std::make_shared<Buffer>();
    std::ranges::copy(member->contents, contents->reset(member->contents.size()));
    if (!sample_.members.emplace(ending, contents).second) {
      throw BadArchive("it holds " + member->name + " twice");
    }
    if (!whole.members.empty()) return whole;
  }
  tar_.finish();
  if (has_strays_ && !has_samples_) {
    throw BadArchive("it has no member that ends in " + boost::join(setting_.endings, " or "));
  }
  if (sample_.members.empty()) return std::nullopt;
  return std::exchange(sample_, {});
}

}  // namespace ringloader::detail
