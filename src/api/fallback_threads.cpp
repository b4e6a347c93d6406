#include "api/fallback_threads.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "image/fallback.h"
#include "io/file.h"

namespace ringloader::detail {
namespace {

std::unique_ptr<OwnedImage> decode_file(const FallbackThreads::File& source,
                                        const net::Response* fetched) {
  constexpr std::size_t kLongestFile = std::size_t{2} << 30;
  if (fetched != nullptr && fetched->problem) throw Undecodable(fetched->problem->cause);
  const Buffer* given = fetched != nullptr ? &fetched->body : source.contents.get();
  Buffer file;
  errno = 0;
  if (given == nullptr && !InputFile(source.path).read(kLongestFile, file)) {
    throw Undecodable(errno != 0 ? std::generic_category().message(errno)
                                 : "it is no regular file of at most 2 GiB");
  }
  auto image = std::make_unique<OwnedImage>();
  image->view = decode_any((given != nullptr ? *given : file).bytes(), image->storage);
  return image;
}

Answer answer_to(const Query& query, const TorchMath& torch_math) {
  try {
    return torch_math(query);
  } catch (const std::exception&) {
    return {};  // The batch then fails with an error that names the sample.
  }
}

}  // namespace

FallbackThreads::FallbackThreads(Pipeline& pipeline, int most, TorchMath torch_math)
    : pipeline_(pipeline),
      most_(most),
      torch_math_(std::move(torch_math)),
      owner_(getpid()),
      threads_(std::make_unique<std::vector<std::jthread>>()) {}

FallbackThreads::~FallbackThreads() {
  pipeline_.close();
  if (getpid() != owner_) [[maybe_unused]]
    const auto* leaked = threads_.release();
}

void FallbackThreads::add(std::uint64_t batch, Files files) {
  const std::scoped_lock guard(lock_);
  batches_[batch] = std::move(files);
}

FallbackThreads::Files FallbackThreads::remove(std::uint64_t batch) {
  const std::scoped_lock guard(lock_);
  return std::move(batches_.extract(batch).mapped());
}

void FallbackThreads::attend() {
  for (std::size_t waiting = pipeline_.unclaimed_questions();
       waiting > 0 && threads_->size() < most_; --waiting) {
    threads_->emplace_back([this] { serve(); });
  }
}

void FallbackThreads::serve() {
  while (const std::optional<Question> question = pipeline_.next_question()) {
    if (question->kind == Question::Kind::query) {
      pipeline_.answer_query(*question, answer_to(question->query, torch_math_));
    } else {
      decode(*question);
    }
  }
}

void FallbackThreads::decode(const Question& question) {
  const auto with_files = [&](const auto& use) {
    const std::scoped_lock guard(lock_);
    const auto found = batches_.find(question.batch);
    if (found != batches_.end()) use(found->second);
  };
  std::optional<File> source;
  with_files([&](const Files& files) { source = files.sources[question.sample]; });
  if (!source) return;
  std::unique_ptr<OwnedImage> image;
  try {
    image = decode_file(*source, question.file.get());
  } catch (const Undecodable& error) {
    with_files([&](Files& files) { files.causes[question.sample] = error.what(); });
  } catch (const std::bad_alloc&) {
    with_files([](Files& files) { files.ran_out_of_memory = true; });
  }
  pipeline_.answer_decode(question, std::move(image));
}

}  // namespace ringloader::detail
