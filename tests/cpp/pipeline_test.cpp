// The pipeline against a model that loads one sample after the other, as a stock worker does.
#include "pipeline/pipeline.h"

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "cache/cache_keeper.h"
#include "image/codecs.h"
#include "test_images.h"

namespace {

/// While there is one, closing a file waits, as it may on a network file system.
struct SlowFiles {
  static inline std::atomic<int> microseconds = 0;
  static inline std::atomic<int> waiting = 0;
  static inline std::atomic<int> most_waiting = 0;

  explicit SlowFiles(int wait) {
    most_waiting = 0;
    microseconds = wait;
  }
  ~SlowFiles() { microseconds = 0; }
  SlowFiles(const SlowFiles&) = delete;
  SlowFiles& operator=(const SlowFiles&) = delete;
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" int __real_close(int descriptor);
extern "C" int __wrap_close(int descriptor) {
  if (const int wait = SlowFiles::microseconds; wait > 0) {
    const int now = ++SlowFiles::waiting;
    for (int most = 0; most < now && !SlowFiles::most_waiting.compare_exchange_weak(most, now);) {
    }
    std::this_thread::sleep_for(std::chrono::microseconds(wait));
    --SlowFiles::waiting;
  }
  return __real_close(descriptor);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace ringloader::testing {
namespace {

using namespace std::chrono_literals;

constexpr Size kCrop{8, 8};

struct Entry {
  enum class Kind : std::uint8_t { good, missing, foreign, too_small, bad_late, other_size_late };
  Kind kind;
  std::string path;
  Size size;  ///< Of the picture that the file is to give, which has the entry's number as seed.
};

struct Outcome {
  std::vector<std::byte> images;
  std::optional<std::size_t> failed_at;
  std::vector<std::size_t> skipped;
  bool operator==(const Outcome&) const = default;
};

class PipelineTest : public ::testing::Test {
 protected:
  PipelineTest() {
    Choices choose(1);
    for (unsigned i = 0; i < 60; ++i) {
      const auto kind = static_cast<Entry::Kind>(i < 10 ? 1 + i % 5 : 0);
      const Size size = kind == Entry::Kind::too_small
                            ? Size{7, 30}
                            : Size{choose.between(9, 30), choose.between(9, 30)};
      File file =
          encode_png(Picture(kind == Entry::Kind::other_size_late ? Size{40, 40} : size, i));
      if (kind == Entry::Kind::foreign) file = {'?'};
      if (kind >= Entry::Kind::bad_late) file[file.size() - 30] ^= 0xFF;  // Passes the probe.
      const std::string path = folder_.write(std::to_string(i), as_text(file));
      entries_.push_back({kind, kind == Entry::Kind::missing ? path + ".gone" : path, size});
    }
    std::vector<std::byte> identity(std::size_t{3} * 256);
    for (std::size_t i = 0; i < identity.size(); ++i) identity[i] = static_cast<std::byte>(i);
    chain_ = std::make_shared<Chain>(
        Chain{{{random_flip(Axis::horizontal, 0.5F)}, {random_crop({.size = kCrop, .pad = {}})}},
              {{3, 1, identity}}});
  }

  [[nodiscard]] bool decodes(int entry) const {
    return entries_[entry].kind != Entry::Kind::missing &&
           entries_[entry].kind != Entry::Kind::bad_late;
  }

  Outcome model(const std::vector<int>& batch, Stream& stream, bool skip) const {
    Outcome outcome;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Stream before = stream;
      if (decodes(batch[i]) && load(batch[i], stream, outcome.images)) continue;
      if (!skip) return {{}, i, {}};
      stream = before;
      outcome.skipped.push_back(i);
    }
    return outcome;
  }

  bool load(int entry, Stream& stream, std::vector<std::byte>& images) const {
    const Picture picture(entries_[entry].size, entry);
    Recipe recipe;
    try {
      recipe = chain_->draw(picture.view.size, {stream, {}}).front();
    } catch (const UnsuitableImage&) {
      return false;
    }
    Scratch scratch;
    const std::size_t at = images.size();
    images.resize(at + chain_->tables[0].bytes_for(kCrop));
    write_tensor(recipe.render(picture.view.part(recipe.trace()), scratch), chain_->tables[0],
                 &images[at]);
    return true;
  }

  void answer_questions(Pipeline& pipeline, const std::vector<std::vector<int>>& batches) const {
    while (const auto question = pipeline.next_question()) {
      const int entry = batches[question->batch][question->sample];
      std::unique_ptr<OwnedImage> image;
      if (decodes(entry)) {
        Picture picture(entries_[entry].size, entry);
        image = std::make_unique<OwnedImage>(OwnedImage{std::move(picture.storage), picture.view});
      }
      pipeline.answer_decode(*question, std::move(image));
    }
  }

  [[nodiscard]] std::vector<SampleRequest> requests(const std::vector<int>& batch) const {
    std::vector<SampleRequest> result;
    result.reserve(batch.size());
    for (const int entry : batch) result.push_back({entries_[entry].path, chain_});
    return result;
  }

  static Outcome take(Pipeline& pipeline) {
    while (!pipeline.wait(1s)) std::this_thread::yield();
    const Batch batch = pipeline.take();
    if (batch.error) return {{}, batch.error->sample, {}};
    Outcome outcome;
    if (!batch.views.empty()) {
      const auto bytes = batch.views[0].lease.bytes().first(batch.count * 3 * kCrop.area());
      outcome.images.assign(bytes.begin(), bytes.end());
    }
    for (const Failure& failure : batch.skipped) outcome.skipped.push_back(failure.sample);
    return outcome;
  }

  TemporaryFolder folder_;
  std::vector<Entry> entries_;
  std::shared_ptr<Chain> chain_;
  std::shared_ptr<Ring> ring_ = std::make_shared<Ring>();
};

TEST_F(PipelineTest, EqualsTheModelForAnyThreadsStreamsAndFaults) {
  Choices choose(2);
  CacheKeeper keeper({CacheMode::pixels, 50'000});
  const auto cache = keeper.for_epoch(entries_.size());
  for (int round = 0; round < 150; ++round) {
    const PipelineOptions options{choose.between(1, 6),
                                  static_cast<std::size_t>(choose.between(1, 4)), choose.coin()};
    std::vector<Stream> streams;
    for (int i = choose.between(1, 4); i > 0; --i) streams.emplace_back(round * 10 + i);
    std::vector<std::vector<int>> batches(12);
    for (auto& batch : batches) {
      batch.resize(choose.between(0, round % 4 == 0 ? 50 : 6));
      for (int& entry : batch) entry = choose.between(round % 3 == 0 ? 10 : 0, 59);
    }

    const SlowFiles slow(round % 5 < 2 ? 200 : 0);
    Pipeline pipeline(options, {{}, round % 7 < 2 ? cache : nullptr}, streams, ring_);
    const std::jthread fallback([&] { answer_questions(pipeline, batches); });
    const std::jthread second_fallback([&] { answer_questions(pipeline, batches); });
    const std::size_t ahead = choose.between(1, 12);
    for (std::size_t taken = 0, submitted = 0; taken < batches.size(); ++taken) {
      for (; submitted < std::min(taken + ahead, batches.size()); ++submitted) {
        pipeline.submit(requests(batches[submitted]), submitted % streams.size());
      }
      EXPECT_TRUE(take(pipeline) ==
                  model(batches[taken], streams[taken % streams.size()], options.skip_errors))
          << "round " << round << ", batch " << taken;
    }
    pipeline.close();
  }
  EXPECT_EQ(ring_->usage().leased, 0);
  EXPECT_GT(keeper.usage().hits, 0);
}

TEST_F(PipelineTest, ReadsManySlowFilesAtOnceWithOneThread) {
  std::vector<int> batch(50);
  std::iota(batch.begin(), batch.end(), 10);
  const SlowFiles slow(20'000);
  Pipeline pipeline({.threads = 1}, {}, {Stream(1)}, ring_);
  for (int i = 0; i < 4; ++i) pipeline.submit(requests(batch), 0);
  Stream stream(1);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(take(pipeline) == model(batch, stream, false));
  EXPECT_GT(SlowFiles::most_waiting, 4);
  EXPECT_LE(SlowFiles::most_waiting, ReadAhead(1).readers() + 1);
}

TEST_F(PipelineTest, RemakesLaterBatchesWhenAStreamIsReplaced) {
  const std::vector<int> batch{20, 21, 22, 23};
  Pipeline pipeline({.threads = 2}, {}, {Stream(1)}, ring_);
  pipeline.submit(requests(batch), 0);
  ASSERT_TRUE(pipeline.wait(60s));
  Stream other(2);
  pipeline.set_stream(0, other);
  EXPECT_TRUE(take(pipeline) == model(batch, other, false));
}

TEST_F(PipelineTest, WaitsForAnAnswerAndThenDrawsTheSameNumbersAgain) {
  chain_->links.insert(chain_->links.begin(), {[](Draws draws, Recipe& /*recipe*/) {
                         EXPECT_EQ(draws.ask({Query::Kind::exp, {draws.stream.unit()}}), Answer{7});
                       }});
  Pipeline pipeline({}, {}, {Stream(1)}, ring_);
  pipeline.submit(requests({20}), 0);
  const Question question = pipeline.next_question().value_or(Question{});
  EXPECT_EQ(question.query.arguments.at(0), Stream(1).unit());
  EXPECT_FALSE(pipeline.wait(0s));
  pipeline.answer_query(question, {7});
  ASSERT_TRUE(pipeline.wait(60s));
  EXPECT_EQ(pipeline.take().stream_after.position().torch,
            4);  // Ours, the flip, the top and the left.
}

TEST_F(PipelineTest, LeavesAnImageOverThePixelLimitToTheFallback) {
  DecoderLimits limits;
  limits.most_pixels = entries_[20].size.area() - 1;
  Pipeline pipeline({}, {limits}, {Stream(1)}, ring_);
  pipeline.submit(requests({20}), 0);
  EXPECT_FALSE(pipeline.wait(60s));
  EXPECT_EQ(pipeline.unclaimed_questions(), 1);
  EXPECT_EQ(ring_->usage().leased, 0);
}

TEST_F(PipelineTest, ReturnsEverySlotWhenClosedInMidWork) {
  for (int round = 0; round < 100; ++round) {
    Pipeline pipeline({.threads = 1 + round % 4}, {}, {Stream(1)}, ring_);
    for (int i = 0; i < round % 5; ++i) pipeline.submit(requests(std::vector<int>(30, 20)), 0);
    if (round % 5 > 2) take(pipeline);
  }
  EXPECT_EQ(ring_->usage().leased, 0);
}

}  // namespace
}  // namespace ringloader::testing
