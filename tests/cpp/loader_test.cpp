// The public API of the core. tests/python/test_cpp.py compares its batches with Python's.
#include "ringloader/loader.h"

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "cuda_stand_in.h"
#include "image/codecs.h"
#include "ring_helpers.h"
#include "test_images.h"

namespace ringloader::testing {
namespace {

using Numbers = std::vector<std::int64_t>;

Array array_of(Numbers numbers, Numbers shape) {
  const auto owner = std::make_shared<Numbers>(std::move(numbers));
  return {owner->data(), DType::int64, std::move(shape), owner};
}

Array counting(std::int64_t rows, std::int64_t width = 1) {
  Numbers numbers(rows * width);
  std::iota(numbers.begin(), numbers.end(), 0);
  return array_of(std::move(numbers), {rows, width});
}

Numbers numbers_in(const Array& array) {
  const auto* first = static_cast<const std::int64_t*>(array.data);
  return {first, first + std::reduce(array.shape.begin(), array.shape.end(), std::int64_t{1},
                                     std::multiplies())};
}

/// For each batch its last field's numbers, or its error.
std::vector<std::string> epoch_of(Loader& loader) {
  std::vector<std::string> events;
  for (auto batch = loader.begin(); batch != Loader::end(); ++batch) {
    try {
      events.push_back(::testing::PrintToString(numbers_in(batch->back())));
    } catch (const Error& error) {
      events.emplace_back(error.what());
    }
  }
  return events;
}

std::vector<std::string> epoch_of(const Dataset& dataset, Options options) {
  Loader loader(dataset, std::move(options));
  return epoch_of(loader);
}

template <typename Body>
std::string refusal_of(Body body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "nothing was thrown";
}

#define EXPECT_REFUSAL(call, text) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, refusal_of([&] { call; }))

Arrays odd_ones_fail(std::size_t index) {
  if (index % 2 == 1 || index >= 6) throw std::domain_error("it is odd.\nA backtrace");
  return {array_of({static_cast<std::int64_t>(index)}, {})};
}

Arrays odd_ones_fail_the_batch(std::span<const std::size_t> indices) {
  for (const std::size_t index : indices) odd_ones_fail(index);
  return {array_of({indices.begin(), indices.end()}, {std::ssize(indices)})};
}

TEST(Loader, BadArgumentsAreNamed) {
  namespace t = transforms;
  const Dataset dataset = array_dataset({counting(4)});
  EXPECT_REFUSAL(Loader(dataset, {.batch_size = 0}), "batch_size should be 1 to");
  EXPECT_REFUSAL(Loader(dataset, {.rank = 2, .world_size = 2}), "rank should be 0 to 1, but is 2");
  EXPECT_REFUSAL(Loader(dataset, {.threads = 0}), "threads should be 1 to 1024, but is 0");
  EXPECT_REFUSAL(Loader(dataset, {.streams = 0}), "streams should be");
  EXPECT_REFUSAL(array_dataset({}), "at least one array");
  EXPECT_REFUSAL(array_dataset({counting(4), counting(5)}),
                 "int64 [5, 1] and the first int64 [4, 1]");
  EXPECT_REFUSAL(array_dataset({{.shape = {3}}}), "has no data");
  EXPECT_REFUSAL(image_arrays({counting(4)}, {}), "images should be uint8");
  EXPECT_REFUSAL(sample_function(1, {}), "function is empty");
  EXPECT_REFUSAL(image_files({"a.jpg"}, {}, {}), "1 paths, but 0 targets");
  EXPECT_REFUSAL(t::resize(0), "resize: a size should be 1 to");
  EXPECT_REFUSAL(t::resize(8, {.max_size = 8}), "max_size should be 9 to");
  EXPECT_REFUSAL(t::random_crop(8, {.padding = {-1}}), "padding should be 0 to");
  EXPECT_REFUSAL(t::random_resized_crop(8, {.ratio = {2, 1}}), "ratio should be");
  EXPECT_REFUSAL(t::random_horizontal_flip(2), "p should be 0 to 1");
  EXPECT_REFUSAL(t::normalize({0}, {0}), "std should be");
  EXPECT_REFUSAL(image_files({}, {}, t::normalize({0}, {1})), "needs to_tensor before it");
  EXPECT_REFUSAL(image_files({}, {}, t::compose({t::to_tensor(), t::resize(8)})), "only flips");
  EXPECT_REFUSAL(image_files({}, {}, t::compose({t::to_tensor(), t::normalize({0, 0}, {1})})),
                 "normalize has 2 values, but the images have 3 channels");
}

TEST(Loader, AFolderThatIsNoImageFolderIsNamed) {
  TemporaryFolder folder;
  const std::string root = folder.path();
  EXPECT_REFUSAL(image_folder(root + "/none", {}), root + "/none: No such file or directory");
  EXPECT_REFUSAL(image_folder(root, {}), root + " has no subfolder");
  folder.write("a/notes.txt", "");
  EXPECT_REFUSAL(image_folder(root, {}), root + "/a holds no image");
  std::filesystem::create_directory_symlink(root, root + "/a/up");
  EXPECT_REFUSAL(image_folder(root, {}), root + "/a/up links to a folder that it lies in");
}

TEST(Loader, BadFilesThrowAtTheirBatchOrAreSkipped) {
  TemporaryFolder folder;
  const File jpeg = encode_jpeg(Picture({40, 40}, 1), {});
  const std::string bytes(jpeg.begin(), jpeg.end());
  const std::string good = folder.write("good.jpg", bytes);
  const std::string cut = folder.write("cut.jpg", bytes.substr(0, 900));
  const std::string lost = folder.path() / "lost.jpg";
  const Dataset dataset = image_files({good, cut, good, good, lost, lost}, {0, 1, 2, 3, 4, 5}, {});
  const std::string is_cut =
      cut + " (sample 1): the JPEG ends after 900 bytes, before its last row.";
  const std::string is_lost = lost + " (sample 4): No such file or directory.";
  const std::string advice = " Replace the file, or set on_error to OnError::skip.";
  EXPECT_EQ(epoch_of(dataset, {.batch_size = 2}),
            (std::vector<std::string>{is_cut + advice, "{ 2, 3 }", is_lost + advice}));

  std::string warnings;
  Loader loader(dataset, {.batch_size = 2,
                          .on_error = OnError::skip,
                          .on_warning = [&](const std::string& text) { warnings += text; }});
  EXPECT_EQ(epoch_of(loader),
            (std::vector<std::string>{"{ 0 }", "{ 2, 3 }",
                                      is_lost + " No sample of this batch could be loaded."}));
  EXPECT_EQ(warnings, "ringloader skipped " + is_cut);
  EXPECT_EQ(loader.skipped(), 1U);
}

TEST(Loader, AnExceptionFromTorchFailsOnlyItsBatch) {
  TemporaryFolder folder;
  const std::string file = folder.write("a.png", as_text(encode_png(Picture({40, 50}, 1))));
  const detail::TorchHooks hooks{
      .gaussian = [](int, double) -> std::vector<float> { throw std::runtime_error("no memory"); }};
  Loader loader(image_files({file}, {0}, transforms::gaussian_blur(3)), {}, hooks);
  const std::vector<std::string> events = epoch_of(loader);
  ASSERT_EQ(events.size(), 1U);
  EXPECT_TRUE(events[0].starts_with(file + " (sample 0): torch finds no result")) << events[0];
}

TEST(Loader, GivesTheSameBatchesWithEveryCache) {
  TemporaryFolder folder;
  for (unsigned i = 0; i < 6; ++i) {
    const File file = encode_png(Picture({40, 50}, i));
    folder.write("a/" + std::to_string(i) + ".png", as_text(file));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // A brand-new file is not kept.
  const auto run = [&](Cache cache, std::size_t hits) {
    Loader loader(image_folder(folder.path(), transforms::random_resized_crop(8)),
                  {.batch_size = 3, .shuffle = true, .cache = cache, .cache_bytes = 1 << 20});
    std::vector<std::uint8_t> pixels;
    for (int epoch = 0; epoch < 3; ++epoch) {
      for (const Arrays& batch : loader) {
        std::copy_n(static_cast<const std::uint8_t*>(batch[0].data), 3 * 3 * 8 * 8,
                    std::back_inserter(pixels));
      }
    }
    EXPECT_EQ(loader.cache_hits(), hits);
    return pixels;
  };
  const auto expected = run(Cache::none, 0);
  EXPECT_EQ(run(Cache::index, 0), expected);
  EXPECT_EQ(run(Cache::automatic, 6), expected);
  EXPECT_EQ(run(Cache::pixels, 12), expected);
}

TEST(Loader, AFunctionsErrorsThrowAtTheirBatchOrAreSkipped) {
  for (const Dataset& dataset :
       {sample_function(9, odd_ones_fail), batch_function(9, odd_ones_fail_the_batch)}) {
    Loader skipping(dataset,
                    {.batch_size = 3, .on_error = OnError::skip, .on_warning = [](auto&) {}});
    EXPECT_EQ(
        epoch_of(skipping),
        (std::vector<std::string>{
            "{ 0, 2 }", "{ 4 }", "sample 6: it is odd. No sample of this batch could be loaded."}));
    EXPECT_EQ(skipping.skipped(), 3U);

    auto batch = Loader(dataset).begin();
    try {
      *++batch;
      ADD_FAILURE() << "nothing was thrown";
    } catch (const Error& error) {
      EXPECT_PRED_FORMAT2(::testing::IsSubstring, "sample 1: it is odd.", error.what());
      EXPECT_THROW(std::rethrow_if_nested(error), std::domain_error);
    }
    EXPECT_EQ(numbers_in((++batch)->front()), Numbers{2});
  }
}

TEST(Loader, SamplesOfDifferentShapesAreNamedWhateverThreadCameFirst) {
  const Dataset dataset =
      sample_function(8, [](std::size_t index) -> Arrays { return {counting(index < 5 ? 1 : 2)}; });
  for (int round = 0; round < 20; ++round) {
    EXPECT_EQ(epoch_of(dataset, {.batch_size = 8, .threads = 4}).at(0),
              "sample 5 is int64 [2, 1], but sample 0 is int64 [1, 1]. The samples of a batch need "
              "the same types and shapes.");
  }
}

TEST(Loader, OneThreadCallsAFunctionInOrderAndNotOnTheConsumer) {
  Numbers calls;
  const auto consumer = std::this_thread::get_id();
  const Dataset dataset = sample_function(300, [&](std::size_t index) -> Arrays {
    EXPECT_NE(std::this_thread::get_id(), consumer);
    calls.push_back(static_cast<std::int64_t>(index));
    return {counting(1)};
  });
  epoch_of(dataset, {.batch_size = 7, .threads = 1});
  EXPECT_EQ(calls, numbers_in(counting(300)));
}

TEST(Loader, NeitherThreadsNorPrefetchNorAnEarlyBreakChangeAnEpoch) {
  const Dataset dataset = array_dataset({counting(50, 9000), counting(50)});
  Loader plain(dataset, {.batch_size = 4, .shuffle = true, .threads = 1, .prefetch = 0});
  const auto first = epoch_of(plain);
  const auto second = epoch_of(plain);
  EXPECT_NE(first, second);
  EXPECT_EQ(first.size(), plain.size());

  Loader other(dataset, {.batch_size = 4, .shuffle = true, .threads = 5, .prefetch = 9});
  auto unfinished = other.begin();
  EXPECT_EQ(epoch_of(other), second);
  EXPECT_EQ(::testing::PrintToString(numbers_in((++unfinished)->back())), first[1]);
  other.set_epoch(0);
  EXPECT_EQ(epoch_of(other), first);
}

TEST(Loader, AForkedChildIsToldToMakeItsOwn) {
  Loader loader(array_dataset({counting(3)}));
  EXPECT_TRUE(Child([&] {
                try {
                  loader.begin();
                } catch (const std::logic_error& error) {
                  return std::string_view(error.what()).starts_with("a forked child");
                }
                return false;
              }).succeeds());
}

TEST(Loader, AnEmptyEpochHasNoBatch) {
  EXPECT_TRUE(epoch_of(image_files({}, {}, {}), {.shuffle = true, .world_size = 2}).empty());
  Loader loader(array_dataset({counting(3)}), {.batch_size = 4, .drop_last = true});
  EXPECT_EQ(loader.size(), 0U);
  EXPECT_THROW(*loader.begin(), std::out_of_range);
}

/// Returns how many batches were pinned.
int send_late(Loader loader, const Numbers& expected) {
  Numbers on_device(expected.size());
  std::int64_t* target = on_device.data();
  int pinned = 0;
  for (auto& batch : loader) {
    const std::int64_t count = batch[0].shape[1];
    stand_in_copy(0, std::exchange(target, target + count), batch[0].data, 8 * count);
    EXPECT_EQ(batch[0].is_pinned, stand_in_is_pinned(batch[0].data));
    pinned += batch[0].is_pinned ? 1 : 0;
    if (pinned % 6 == 0) stand_in_finish_copies();
  }
  stand_in_finish_copies();
  EXPECT_TRUE(on_device == expected);
  EXPECT_STREQ(stand_in_faults(), "");
  return pinned;
}

TEST(Loader, PinnedBatchesSurviveLateCopiesAndAFailedRegistration) {
  const Array table = counting(60, 9000);
  int warnings = 0;
  const Options options{.pin_memory = true, .on_warning = [&](auto&) { ++warnings; }};
  const detail::TorchHooks hooks{.driver = RINGLOADER_CUDA_STAND_IN};
  stand_in_reset();
  EXPECT_EQ(send_late(Loader(array_dataset({table}), options, hooks), numbers_in(table)), 60);
  EXPECT_EQ(warnings, 0);
  stand_in_fail("cuMemHostRegister_v2");
  EXPECT_EQ(send_late(Loader(array_dataset({table}), options, hooks), numbers_in(table)), 0);
  EXPECT_EQ(warnings, 1);
}

TEST(Loader, RefusesAStateThatDoesNotFit) {
  const Dataset dataset = array_dataset({counting(9)});
  Loader loader(dataset, {.batch_size = 2, .shuffle = true});
  const std::string between_epochs = loader.state();
  ++loader.begin();
  const std::string state = loader.state();
  Loader other(dataset, {.batch_size = 2, .shuffle = true, .seed = 1});
  other.load_state(between_epochs);
  const auto refusal = [&](const std::string& text) {
    return refusal_of([&] { other.load_state(text); });
  };
  EXPECT_TRUE(refusal(state).ends_with("\"seed\" has changed"));
  EXPECT_TRUE(refusal("ringloader 2").starts_with("the state has format 2"));
  for (std::size_t length = 0; length < state.size(); ++length) {
    EXPECT_TRUE(refusal(state.substr(0, length)).starts_with("the state is damaged"));
  }
}

TEST(Loader, KeepsALoadedPlaceWhenItsEpochIsSet) {
  Loader loader(array_dataset({counting(9)}), {.batch_size = 2, .shuffle = true});
  const std::vector<std::string> whole = epoch_of(loader);
  loader.set_epoch(0);
  ++loader.begin();
  loader.load_state(loader.state());
  loader.set_epoch(0);
  EXPECT_EQ(epoch_of(loader), std::vector(whole.begin() + 1, whole.end()));
}

TEST(Loader, BlursAndWarpsWithoutLibtorch) {
  std::vector<std::uint8_t> grey(std::size_t{20} * 3 * 16 * 16, 77);
  const auto chain = transforms::compose(
      {transforms::gaussian_blur(5), transforms::rand_augment({.num_ops = 0}),
       transforms::random_perspective({.distortion_scale = 0.2, .p = 1, .fill = {77, 77, 77}})});
  Loader loader(image_arrays({{grey.data(), DType::uint8, {20, 3, 16, 16}}}, chain),
                {.batch_size = 20});
  const Array images = loader.begin()->front();
  EXPECT_TRUE(std::equal(grey.begin(), grey.end(), static_cast<std::uint8_t*>(images.data)));
}

}  // namespace
}  // namespace ringloader::testing
