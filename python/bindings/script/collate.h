#pragma once

#include <functional>

#include "view.h"

namespace ringloader::python::script {

struct Collator {
  /// Returns a dense tensor of that form, and sets the form's data and strides. It may return null.
  std::function<nb::object(Strided&)> allocate;
  /// Collates a field that has no native form.
  std::function<nb::object(nb::handle)> by_library;
};

/// As `default_collate`, on a list or a tuple of samples.
nb::object collate(nb::handle samples, const Collator& collator, int depth = 0);

}  // namespace ringloader::python::script
