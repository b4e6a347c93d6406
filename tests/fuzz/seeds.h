// A fuzzer that includes this begins by writing its first inputs to the corpus.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

/// Each fuzzer defines it.
std::vector<std::string> seeds();

/// The last argument is the corpus, unless it is a file to replay.
// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers)
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int number = 0; const std::string& seed : seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }
  return 0;
}
