#include "image/palette.h"

#include <gtest/gtest.h>

#include <random>

#include "image/targets.h"

namespace ringloader {
namespace {

/// Each channel has its own `values` words, and 0 is among the first's.
std::vector<std::uint32_t> made_up(WordLayout layout, std::uint32_t values) {
  std::mt19937 random(values);
  std::vector<std::uint32_t> words(layout.images * layout.channels * layout.plane);
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::size_t channel = at / layout.plane % layout.channels;
    words[at] = static_cast<std::uint32_t>((random() % values + channel * values) * 0x01000193);
  }
  return words;
}

TEST(Palette, WordsComeBackAsTheyWere) {
  for (const WordLayout layout : {WordLayout{1, 1, 1}, {5, 3, 4001}, {700, 2, 7}}) {
    for (const std::uint32_t values : {1, 2, 255, 256, 257}) {
      const std::vector<std::uint32_t> words = made_up(layout, values);
      std::vector<std::uint8_t> codes(words.size());
      const auto palettes = pack_words(words, layout, codes).value_or(std::vector<std::uint32_t>());
      EXPECT_TRUE(values > 256 || palettes.size() <= layout.channels * (2 + values));
      for (const std::string& target : vector_targets()) {
        force_vector_target(target);
        std::vector<std::uint32_t> back(words.size());
        unpack_words(codes, palettes, layout, back);
        EXPECT_EQ(back, words) << target;
      }
      force_vector_target("");
    }
  }
}

TEST(Palette, WordsOfManyValuesAreLeftAlone) {
  const WordLayout layout{4, 3, 4000};
  const std::vector<std::uint32_t> words = made_up(layout, 5000);
  std::vector<std::uint8_t> codes(words.size());
  EXPECT_FALSE(pack_words(words, layout, codes));
}

TEST(Palette, WhatDoesNotFitIsRefused) {
  const std::vector<std::uint8_t> codes(6);
  std::vector<std::uint32_t> words(6);
  using Words = std::vector<std::uint32_t>;
  EXPECT_THROW(unpack_words(codes, Words{6, 1, 9}, {1, 1, 7}, words), std::invalid_argument);
  for (const Words& palettes : {Words{}, {6, 2, 9}, {5, 1, 9}, {7, 1, 9}, {6, 1, 9, 1, 1, 9}}) {
    EXPECT_THROW(unpack_words(codes, palettes, {1, 1, 6}, words), std::invalid_argument);
  }
}

}  // namespace
}  // namespace ringloader
