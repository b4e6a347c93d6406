// Threads that answer a pipeline's questions where there is no Python to ask.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "pipeline/pipeline.h"

namespace ringloader::detail {

/// They start when they are first needed. Its methods are the consumer's.
class FallbackThreads {
 public:
  FallbackThreads(Pipeline& pipeline, int most, TorchMath torch_math);

  /// Closes the pipeline.
  ~FallbackThreads();
  FallbackThreads(const FallbackThreads&) = delete;
  FallbackThreads& operator=(const FallbackThreads&) = delete;

  struct File {
    std::string path;
    std::shared_ptr<const Buffer> contents;  ///< If it has been read already.
  };
  struct Files {
    std::vector<File> sources;
    std::map<std::size_t, std::string> causes = {};  ///< Why some could not be decoded.
    bool ran_out_of_memory = false;
  };
  /// Before the batch is submitted, and after it is taken.
  void add(std::uint64_t batch, Files files);
  Files remove(std::uint64_t batch);

  /// Starts a thread if a question waits for one.
  void attend();

 private:
  void serve();
  void decode(const Question& question);

  Pipeline& pipeline_;
  const std::size_t most_;
  const TorchMath torch_math_;
  const pid_t owner_;
  std::mutex lock_;
  std::map<std::uint64_t, Files> batches_;
  std::unique_ptr<std::vector<std::jthread>> threads_;
};

}  // namespace ringloader::detail
