// A batch that the user's function fills, a sample at a time and from any thread.
#pragma once

#include <mutex>

#include "api/source.h"

namespace ringloader::detail {

/// The error that is being handled, nested in one that begins with `subject` and ends in `advice`.
[[noreturn]] void rethrow_about(const std::string& subject, const std::string& advice);

/// The message of the error that is being handled. It throws again if memory has run out.
std::string current_cause();

class Stack {
 public:
  Stack(Indices indices, Ring& ring);

  [[nodiscard]] std::size_t size() const { return indices_.size(); }

  /// Calls `sample` for that place in the batch, and keeps its result or its error.
  void fill(std::size_t place, const std::function<Arrays(std::size_t)>& sample) noexcept;

  /// Once all places are filled. Throws the first error.
  Made finish(OnError on_error);

 private:
  /// The fields' types and shapes.
  using Form = std::vector<std::pair<DType, std::vector<std::int64_t>>>;

  struct Place {
    std::exception_ptr error;
    std::optional<Form> odd_form;  ///< If it is not that of the sample that came first.
  };

  void store(std::size_t place, const Arrays& arrays);
  [[nodiscard]] std::string name_of(std::size_t place) const;
  void require_one_form(std::span<const std::size_t> places) const;

  Indices indices_;
  Ring& ring_;
  std::vector<Place> places_;
  std::mutex lock_;
  Form form_;
  std::vector<Field> fields_;
  std::vector<std::size_t> row_bytes_;
};

}  // namespace ringloader::detail
