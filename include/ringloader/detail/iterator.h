#pragma once

#include <cstddef>
#include <exception>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <utility>

namespace ringloader::detail {

/// Goes once through an epoch, which ends with its last copy. A batch's error is thrown by `*`, and
/// `++` then goes on to the next batch.
template <typename Epoch>
class Iterator {
 public:
  using value_type = decltype(std::declval<Epoch&>().next());
  using difference_type = std::ptrdiff_t;

  explicit Iterator(Epoch epoch) : state_(std::make_shared<State>(std::move(epoch))) {}

  value_type& operator*() const {
    State& state = load();
    if (state.error) std::rethrow_exception(state.error);
    return state.batch;
  }
  value_type* operator->() const { return &**this; }

  Iterator& operator++() {
    State& state = load();
    state.batch = {};
    state.error = nullptr;
    state.is_loaded = false;
    return *this;
  }
  void operator++(int) { ++*this; }

  bool operator==(std::default_sentinel_t /*end*/) const {
    return !state_->is_loaded && state_->epoch.remaining() == 0;
  }

 private:
  struct State {
    explicit State(Epoch given) : epoch(std::move(given)) {}
    Epoch epoch;
    value_type batch;
    std::exception_ptr error;
    bool is_loaded = false;
  };

  State& load() const {
    State& state = *state_;
    if (state.is_loaded) return state;
    if (state.epoch.remaining() == 0) throw std::out_of_range("the epoch has no more batches");
    state.is_loaded = true;
    try {
      state.batch = state.epoch.next();
    } catch (...) {
      state.error = std::current_exception();
    }
    return state;
  }

  std::shared_ptr<State> state_;
};

}  // namespace ringloader::detail
