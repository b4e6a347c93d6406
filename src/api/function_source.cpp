// Datasets whose samples or batches a function of the user's makes.
#include <deque>

#include "api/arrays.h"
#include "api/stack.h"

namespace ringloader {
namespace detail {
namespace {

using SampleFunction = std::function<Arrays(std::size_t)>;
using BatchFunction = std::function<Arrays(std::span<const std::size_t>)>;

/// The steps that make a batch, and what to call after them.
struct Task {
  std::size_t steps = 0;
  std::function<void(std::size_t)> step;
  std::function<Made()> finish;
};

Task task_for(const SampleFunction& sample, Indices indices, Resources& resources) {
  const auto stack = std::make_shared<Stack>(std::move(indices), *resources.ring);
  return {stack->size(), [stack, &sample](std::size_t place) { stack->fill(place, sample); },
          [stack, &resources] { return stack->finish(resources.options.on_error); }};
}

Arrays copied(const Arrays& arrays, Ring& ring) {
  if (arrays.empty()) throw std::invalid_argument("it has no field");
  Arrays copies;
  for (const Array& array : arrays) {
    const Rows rows = as_one_row(array);
    Field field(rows.row_bytes(), ring);
    const std::int64_t only = 0;
    rows.gather({&only, 1}, field.data());
    copies.push_back(hand_over(std::move(field), array.dtype, array.shape));
  }
  return copies;
}

Made make_whole(const BatchFunction& batch, std::vector<std::size_t> indices,
                Resources& resources) {
  const std::string subject = "the batch that begins with sample " + std::to_string(indices[0]);
  try {
    return {copied(batch(indices), *resources.ring)};
  } catch (...) {
    if (resources.options.on_error != OnError::skip) {
      rethrow_about(subject, std::string("Mend its sample, ") + kOrSkip);
    }
  }
  Made made;
  std::vector<std::size_t> good;
  std::exception_ptr first_error;
  for (const std::size_t& index : indices) {
    const std::string name = "sample " + std::to_string(index);
    try {
      batch({&index, 1});
      good.push_back(index);
    } catch (...) {
      if (!first_error) first_error = std::current_exception();
      made.skipped.push_back(name + ": " + current_cause());
    }
  }
  try {
    if (good.empty()) std::rethrow_exception(first_error);
    made.fields = copied(batch(good), *resources.ring);
  } catch (...) {
    if (good.empty()) rethrow_about("sample " + std::to_string(indices[0]), kNoGoodSample);
    rethrow_about(subject, "No single sample is to blame.");
  }
  return made;
}

Task task_for(const BatchFunction& batch, const Indices& indices, Resources& resources) {
  const auto made = std::make_shared<Made>();
  return {1,
          [=, &batch, &resources](std::size_t /*step*/) {
            *made = make_whole(batch, {indices.begin(), indices.end()}, resources);
          },
          [made] { return std::move(*made); }};
}

/// The consumer does not help: the function is not to see its grad mode or its device.
template <typename Function>
class FunctionExecutor final : public BatchExecutor {
 public:
  FunctionExecutor(const Function& function, Resources& resources)
      : function_(function), resources_(resources) {}

  [[nodiscard]] std::size_t window() const override {
    const std::size_t prefetch = resources_.options.prefetch;
    if (std::is_same_v<Function, SampleFunction>) return resources_.window_for_all_threads();
    return prefetch > 0 ? prefetch + resources_.threads - 1 : 0;
  }

  void submit(Indices indices, std::size_t /*stream*/) override {
    Task task = task_for(function_, std::move(indices), resources_);
    Loop loop{task.steps, Pool::kWorthAThread,
              [step = std::move(task.step)](std::size_t begin, std::size_t end, Scratch&) {
                for (std::size_t place = begin; place < end; ++place) step(place);
              }};
    orders_.push_back(
        {std::move(task.finish), resources_.pool_of(resources_.threads).start(std::move(loop))});
  }

  bool is_ready() override { return orders_.front().work.is_done(); }

  Made take() override {
    Order order = std::move(orders_.front());
    orders_.pop_front();
    order.work.wait();
    return order.finish();
  }

 private:
  struct Order {
    std::function<Made()> finish;
    RunningLoop work;
  };

  const Function& function_;
  Resources& resources_;
  std::deque<Order> orders_;
};

template <typename Function>
class FunctionSource final : public Source {
 public:
  FunctionSource(std::size_t size, Function function)
      : Source(size), function_(std::move(function)) {
    if (!function_) throw std::invalid_argument("the dataset's function is empty");
  }

  std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                          std::vector<Stream> /*streams*/) const override {
    return std::make_unique<FunctionExecutor<Function>>(function_, resources);
  }

 private:
  Function function_;
};

}  // namespace
}  // namespace detail

Dataset sample_function(std::size_t size, detail::SampleFunction sample) {
  return Dataset(
      std::make_shared<detail::FunctionSource<decltype(sample)>>(size, std::move(sample)));
}

Dataset batch_function(std::size_t size, detail::BatchFunction batch) {
  return Dataset(std::make_shared<detail::FunctionSource<decltype(batch)>>(size, std::move(batch)));
}

}  // namespace ringloader
