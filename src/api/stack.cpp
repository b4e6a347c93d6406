#include "api/stack.h"

#include <algorithm>
#include <cstring>

#include "api/arrays.h"

namespace ringloader::detail {

std::string current_cause() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view message = error.what();  // torch's go on with a backtrace.
    const std::string_view line = message.substr(0, message.find('\n'));
    return std::string(line.substr(0, line.find_last_not_of('.') + 1));
  } catch (...) {
    return "something was thrown that is no std::exception";
  }
}

void rethrow_about(const std::string& subject, const std::string& advice) {
  std::throw_with_nested(Error(subject + ": " + current_cause() + ". " + advice));
}

Stack::Stack(Indices indices, Ring& ring)
    : indices_(std::move(indices)), ring_(ring), places_(indices_.size()) {}

void Stack::fill(std::size_t place, const std::function<Arrays(std::size_t)>& sample) noexcept {
  try {
    store(place, sample(indices_[place]));
  } catch (...) {
    places_[place].error = std::current_exception();
  }
}

void Stack::store(std::size_t place, const Arrays& arrays) {
  if (arrays.empty()) throw std::invalid_argument("it has no field");
  Form form;
  std::vector<Rows> rows;
  for (const Array& array : arrays) {
    form.emplace_back(array.dtype, array.shape);
    rows.push_back(as_one_row(array));
  }
  {
    const std::scoped_lock guard(lock_);
    if (form_.empty()) {
      fields_.clear();
      row_bytes_.clear();
      for (const Rows& row : rows) {
        fields_.emplace_back(size(), row.row_bytes(), ring_);
        row_bytes_.push_back(row.row_bytes());
      }
      form_ = form;
    }
  }
  if (form != form_) {
    places_[place].odd_form = std::move(form);
    return;
  }
  const std::int64_t only = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    rows[i].gather({&only, 1}, fields_[i].data() + place * row_bytes_[i]);
  }
}

std::string Stack::name_of(std::size_t place) const {
  return "sample " + std::to_string(indices_[place]);
}

void Stack::require_one_form(std::span<const std::size_t> places) const {
  const auto text_of = [this](std::size_t place) {
    std::string text;
    for (const auto& [dtype, shape] : places_[place].odd_form.value_or(form_)) {
      text += (text.empty() ? " is " : ", ") + describe(dtype, shape);
    }
    return name_of(place) + text;
  };
  for (const std::size_t place : places) {
    if (places_[place].odd_form == places_[places.front()].odd_form) continue;
    throw Error(text_of(place) + ", but " + text_of(places.front()) +
                ". The samples of a batch need the same types and shapes.");
  }
}

Made Stack::finish(OnError on_error) {
  const bool skips = on_error == OnError::skip;
  const bool all_bad = std::ranges::all_of(places_, [](const Place& at) { return !!at.error; });
  Made made;
  std::vector<std::size_t> good;
  for (std::size_t place = 0; place < size(); ++place) {
    try {
      if (places_[place].error) std::rethrow_exception(places_[place].error);
      good.push_back(place);
    } catch (...) {
      if (!skips) rethrow_about(name_of(place), std::string("Mend it, ") + kOrSkip);
      if (all_bad) rethrow_about(name_of(place), kNoGoodSample);
      made.skipped.push_back(name_of(place) + ": " + current_cause());
    }
  }
  require_one_form(good);

  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const std::size_t bytes = row_bytes_[i];
    for (std::size_t row = 0; row < good.size(); ++row) {
      std::byte* data = fields_[i].data();
      if (good[row] != row) std::memcpy(data + row * bytes, data + good[row] * bytes, bytes);
    }
    auto [dtype, shape] = form_[i];
    shape.insert(shape.begin(), std::ssize(good));
    made.fields.push_back(hand_over(std::move(fields_[i]), dtype, std::move(shape)));
  }
  return made;
}

}  // namespace ringloader::detail
