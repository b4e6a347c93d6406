#include "io/prefetch.h"

#include <atomic>
#include <fstream>
#include <memory>
#include <thread>

#include "io/file.h"
#include "io/own_thread.h"
#include "io/per_process.h"

namespace ringloader {
namespace {

constexpr int kMostThreads = 64;
constexpr std::streamsize kMostBytes = 8 << 20;  // The system reads ahead in longer files.

struct Threads {
  std::atomic<int> count = 0;
};

struct Files {
  std::vector<std::string> paths;
  std::atomic<std::size_t> next = 0;
};

void read_all(const std::shared_ptr<Files>& files) noexcept {
  prepare_own_thread("ringloader-read");
  try {
    for (std::size_t at = 0; (at = files->next++) < files->paths.size();) {
      const std::string& path = files->paths[at];
      if (InputFile(path).is_open()) std::ifstream(path).ignore(kMostBytes);
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the real reader will tell.
  }
  --per_process<Threads>().count;
}

}  // namespace

void prefetch_files(std::vector<std::string> paths) {
  const auto files = std::make_shared<Files>();
  files->paths = std::move(paths);
  std::atomic<int>& threads = per_process<Threads>().count;
  // Where reads are quick, the first threads are through before many have started.
  for (std::size_t started = 0;
       started < files->paths.size() && threads < kMostThreads && files->next < files->paths.size();
       ++started) {
    ++threads;
    try {
      std::thread(read_all, files).detach();
    } catch (const std::system_error&) {
      --threads;
      return;
    }
  }
}

}  // namespace ringloader
