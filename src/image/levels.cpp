#include "image/levels.h"

#include <algorithm>

namespace ringloader {
namespace {

template <typename Level>
Levels tabulate(Level level) {
  Levels levels{};
  for (int from = 0; from < 256; ++from) levels[from] = static_cast<std::uint8_t>(level(from));
  return levels;
}

Levels unchanged() {
  return tabulate([](int level) { return level; });
}

Levels stretched(int darkest, int brightest, Library library) {
  if (darkest == brightest) return unchanged();
  if (library == Library::torch) {
    const float step = static_cast<float>(brightest - darkest) * static_cast<float>(1.0 / 255);
    return tabulate([=](int level) {
      return std::clamp(static_cast<int>(static_cast<float>(level - darkest) / step), 0, 255);
    });
  }
  const double scale = 255.0 / (brightest - darkest);
  return tabulate([=](int level) {
    return std::clamp(static_cast<int>(level * scale + -darkest * scale), 0, 255);
  });
}

Levels equalized(const Histogram& counts, std::int64_t pixels) {
  const auto brightest = std::find_if(counts.rbegin(), counts.rend(), [](auto n) { return n > 0; });
  const std::int64_t step = (pixels - *brightest) / 255;
  if (step == 0) return unchanged();
  // The result is (step / 2 + the count of darker pixels) / step, without a division for each.
  std::int64_t rest = step / 2;
  int result = 0;
  return tabulate([&](int level) {
    for (; rest >= step && result < 255; rest -= step) ++result;
    rest += counts[level];
    return result;
  });
}

}  // namespace

ChannelLevels posterizing(int bits) {
  const Levels levels = tabulate([=](int level) { return level & 0xFF00 >> bits; });
  return {levels, levels, levels};
}

ChannelLevels solarizing(int threshold) {
  const Levels levels =
      tabulate([=](int level) { return level < threshold ? level : 255 - level; });
  return {levels, levels, levels};
}

ChannelLevels stretching(View image, Library library) {
  std::array darkest{255, 255, 255};
  std::array brightest{0, 0, 0};
  for (int y = 0; y < image.size.height; ++y) {
    const Pixel* row = image.row(y);
    for (int at = 0; at < 3; ++at) {
      auto least = static_cast<std::int16_t>(darkest[at]);  // The width that SSE2 can compare.
      auto most = static_cast<std::int16_t>(brightest[at]);
      for (int x = 0; x < image.size.width; ++x) {
        const auto level = static_cast<std::int16_t>(channel(row[x], at));
        least = std::min(least, level);
        most = std::max(most, level);
      }
      darkest[at] = least;
      brightest[at] = most;
    }
  }
  ChannelLevels levels{};
  for (int at = 0; at < 3; ++at) levels[at] = stretched(darkest[at], brightest[at], library);
  return levels;
}

std::array<Histogram, 3> histograms_of(View image, int channels) {
  std::array<Histogram, 3> counts{};
  for (int y = 0; y < image.size.height; ++y) {
    const Pixel* row = image.row(y);
    int x = 0;
    // Neighbours are often equal, and each would wait for the other's count.
    for (; channels == 1 && x + 3 <= image.size.width; x += 3) {
      for (int at = 0; at < 3; ++at) ++counts[at][channel(row[x + at], 0)];
    }
    for (; x < image.size.width; ++x) {
      const Pixel pixel = row[x];
      ++counts[0][channel(pixel, 0)];
      for (int at = 1; channels == 3 && at < 3; ++at) ++counts[at][channel(pixel, at)];
    }
  }
  for (int level = 0; channels == 1 && level < 256; ++level) {
    counts[0][level] += std::exchange(counts[1][level], 0) + std::exchange(counts[2][level], 0);
  }
  return counts;
}

ChannelLevels equalizing(View image) {
  const std::array<Histogram, 3> counts = histograms_of(image, 3);
  ChannelLevels levels{};
  for (int at = 0; at < 3; ++at) levels[at] = equalized(counts[at], image.size.area());
  return levels;
}

void map_levels(View in, const ChannelLevels& levels, View out) {
  for (int y = 0; y < in.size.height; ++y) {
    std::transform(in.row(y), in.row(y) + in.size.width, out.row(y), [&](Pixel pixel) {
      return by_channel([&](int at) { return levels[at][channel(pixel, at)]; });
    });
  }
}

}  // namespace ringloader
