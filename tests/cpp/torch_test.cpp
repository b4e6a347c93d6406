#include "ringloader/torch.h"

#include <gtest/gtest.h>
#include <torch/data/datasets/map.h>
#include <torch/data/datasets/tensor.h>
#include <torch/data/transforms/stack.h>
#include <torch/data/transforms/tensor.h>

#include <set>

namespace ringloader {
namespace {

using torch::data::Example;

at::Tensor rows(std::int64_t count, std::int64_t width = 3) {
  return at::arange(count * width, at::kFloat).view({count, width});
}

std::vector<TensorBatch> epoch_of(DataLoader& loader) {
  std::vector<TensorBatch> batches;
  for (auto& batch : loader) batches.push_back(batch);
  return batches;
}

/// Both fields of a whole epoch, joined.
Example<> joined(DataLoader loader) {
  std::vector<at::Tensor> data;
  std::vector<at::Tensor> targets;
  for (auto& batch : loader) {
    data.push_back(batch.data);
    targets.push_back(batch.target.defined() ? batch.target : batch.data);
  }
  return {at::cat(data), at::cat(targets)};
}

/// It throws if two threads use one copy at once.
struct Squares : torch::data::datasets::Dataset<Squares> {
  Example<> get(std::size_t index) override {
    if (std::exchange(busy, true)) throw std::logic_error("two threads share a copy");
    const auto number = static_cast<std::int64_t>(index);
    Example<> example{at::full({2, 2}, number * number, at::kFloat),
                      at::scalar_tensor(number, at::kLong)};
    busy = false;
    return example;
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 200; }
  bool busy = false;
};

struct Reversed : torch::data::datasets::Dataset<Reversed, Example<at::Tensor, int>> {
  ExampleType get(std::size_t /*index*/) override {
    throw std::logic_error("get_batch was passed over");
  }
  std::vector<ExampleType> get_batch(c10::ArrayRef<std::size_t> indices) override {
    std::vector<ExampleType> batch;
    for (std::size_t i = indices.size(); i-- > 0;) batch.emplace_back(at::ones({1}), indices[i]);
    return batch;
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 4; }
};

TEST(Torch, TensorsOfEveryTypeAndLayoutComeBackEqual) {
  for (const at::ScalarType type : detail::kScalarTypes) {
    const at::Tensor tensor = rows(6, 10).to(type).t().slice(1, 1, 6, 2);
    const at::Tensor loaded = joined(DataLoader(tensor_dataset({tensor}), {.batch_size = 4})).data;
    EXPECT_EQ(loaded.scalar_type(), type);
    EXPECT_TRUE(loaded.to(at::kComplexDouble).equal(tensor.to(at::kComplexDouble))) << type;
  }
  const at::Tensor conjugate = at::complex(rows(5), rows(5)).conj();
  EXPECT_TRUE(joined(DataLoader(tensor_dataset({conjugate}))).data.equal(conjugate));
}

TEST(Torch, AViewKeepsItsBatchAfterTheLoaderIsGone) {
  const at::Tensor table = rows(40, 20'000);
  std::vector<at::Tensor> views;
  for (auto& batch : DataLoader(tensor_dataset({table}), {.batch_size = 2})) {
    views.push_back(batch.data.select(1, 7));
  }
  EXPECT_TRUE(at::cat(views).equal(table.select(1, 7)));
}

TEST(Torch, ADroppedBatchsMemoryIsUsedAgain) {
  std::set<const void*> addresses;
  for (auto& batch : DataLoader(tensor_dataset({rows(100, 20'000)}))) {
    addresses.insert(batch.data.data_ptr());
  }
  EXPECT_LE(addresses.size(), 6U);
}

TEST(Torch, AFunctionMayReturnTensorsAndNumbers) {
  DataLoader loader(function_dataset(3,
                                     [](std::size_t i) {
                                       return std::tuple(rows(2).t() + i, i, 0.5F,
                                                         std::pair(0.25, i > 0));
                                     }),
                    {.batch_size = 3});
  const TensorBatch batch = epoch_of(loader).at(0);
  EXPECT_TRUE(batch.data[2].equal(rows(2).t() + 2));
  EXPECT_TRUE(batch.target.equal(at::arange(3)));
  ASSERT_EQ(batch.others.size(), 3U);
  EXPECT_TRUE(batch.others[0].equal(at::full({3}, 0.5, at::kFloat)));
  EXPECT_TRUE(batch.others[1].equal(at::full({3}, 0.25, at::kDouble)));
  EXPECT_TRUE(batch.others[2].equal(at::arange(3) > 0));
}

TEST(Torch, ItsOwnDatasetsLoadWithOrWithoutTransforms) {
  namespace transforms = torch::data::transforms;
  const Options options{.batch_size = 7, .shuffle = true, .threads = 4};
  const Example<> plain = joined(DataLoader(Squares(), options));
  EXPECT_TRUE(std::get<0>(plain.target.sort()).equal(at::arange(200)));
  EXPECT_TRUE(
      plain.data.equal(plain.target.square().to(at::kFloat).view({-1, 1, 1}).expand({-1, 2, 2})));

  const at::Tensor halves = plain.data.unsqueeze(1) / 2;  // Normalize adds an axis.
  auto halved = Squares().map(transforms::Normalize<>(0, 2));
  EXPECT_TRUE(joined(DataLoader(halved, options)).data.equal(halves));
  EXPECT_TRUE(joined(DataLoader(halved.map(transforms::Stack<>()), options)).data.equal(halves));

  const torch::data::datasets::TensorDataset unlabelled(rows(9));
  EXPECT_TRUE(joined(DataLoader(unlabelled, {.batch_size = 2})).data.equal(rows(9)));
  EXPECT_TRUE(
      joined(DataLoader(Reversed(), {.batch_size = 4})).target.equal(at::arange(4).flip(0)));
}

TEST(Torch, TensorsMayMoveBetweenEpochs) {
  const at::Tensor table = rows(4);
  DataLoader loader(tensor_dataset({table}), {.batch_size = 4});
  table.resize_({4, 100'000}).fill_(7);
  EXPECT_TRUE(epoch_of(loader).at(0).data.equal(table));
  table.resize_({5, 1});
  EXPECT_THROW(loader.begin(), std::invalid_argument);
}

TEST(Torch, ADatasetWithStateIsNotCopiedForSeveralThreadsUnasked) {
  struct Counter : torch::data::datasets::Dataset<Counter, Example<int, int>> {
    ExampleType get(std::size_t /*index*/) override { return {calls++, 0}; }
    [[nodiscard]] std::optional<std::size_t> size() const override { return 5000; }
    int calls = 0;
  };
  EXPECT_TRUE(joined(DataLoader(Counter(), {.batch_size = 50})).data.equal(at::arange(5000)));
}

TEST(Torch, UnsuitableTensorsAreRefused) {
  EXPECT_THROW(tensor_dataset({at::Tensor()}), std::invalid_argument);
  EXPECT_THROW(tensor_dataset({rows(3).to_sparse()}), std::invalid_argument);
  EXPECT_THROW(tensor_dataset({rows(3).to(at::kMeta)}), std::invalid_argument);
  EXPECT_THROW(tensor_dataset({rows(3), rows(4)}), std::invalid_argument);
  EXPECT_THROW(DataLoader(tensor_dataset({rows(3)}), {}, at::Device(at::kCUDA, 99)),
               std::invalid_argument);
}

TEST(Torch, BatchesGoToTheDevice) {
  DataLoader loader(tensor_dataset({rows(3), rows(3)}), {}, at::kMeta);
  const TensorBatch batch = epoch_of(loader).at(2);
  EXPECT_TRUE(batch.data.is_meta() && batch.target.is_meta());
}

TEST(Torch, PinningWithoutAGpuWarnsAndWorks) {
  if (at::hasCUDA()) GTEST_SKIP() << "there is a GPU";
  std::string warning;
  const Options options{.pin_memory = true,
                        .on_warning = [&](const auto& text) { warning += text; }};
  EXPECT_TRUE(joined(DataLoader(tensor_dataset({rows(3)}), options)).data.equal(rows(3)));
  EXPECT_EQ(warning, "pin_memory is set, but no GPU is found, so memory is not pinned.");
}

class Gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (at::hasCUDA()) return;
    ASSERT_EQ(secure_getenv("RINGLOADER_REQUIRE_GPU"), nullptr) << "libtorch finds no GPU";
    GTEST_SKIP() << "there is no GPU";
  }

  static void keep_the_stream_busy() {
    const at::Tensor large = at::ones({6000, 6000}, at::kCUDA);
    large.mm(large);
  }

  static at::Tensor table() { return rows(60, 20'000); }
};

TEST_F(Gpu, ADelayedCopyWhoseSourceWasDroppedGetsItsOwnBatch) {
  const Options options{.batch_size = 2, .pin_memory = true, .on_warning = [](const auto& text) {
                          ADD_FAILURE() << text;
                        }};
  const c10::StreamGuard guard(detail::side_stream({at::kCUDA, 0}));
  std::vector<at::Tensor> arrived;
  for (auto& batch : DataLoader(tensor_dataset({table(), at::arange(60)}), options)) {
    EXPECT_TRUE(batch.data.is_pinned() && batch.target.is_pinned());
    keep_the_stream_busy();
    arrived.push_back(batch.data.to(at::kCUDA, /*non_blocking=*/true));
  }
  EXPECT_TRUE(at::cat(arrived).cpu().equal(table()));
}

TEST_F(Gpu, BatchesReachABusyStream) {
  std::vector<at::Tensor> arrived;
  for (auto& batch : DataLoader(tensor_dataset({table()}), {.batch_size = 2}, at::kCUDA)) {
    EXPECT_TRUE(batch.data.is_cuda());
    keep_the_stream_busy();
    arrived.push_back(batch.data.clone());
  }
  EXPECT_TRUE(at::cat(arrived).cpu().equal(table()));
}

}  // namespace
}  // namespace ringloader
