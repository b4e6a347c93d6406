#pragma once

#include <functional>

#include "view.h"

namespace ringloader::python::script {

/// As `default_collate`, on a list or a tuple of samples. It gives each field that has no native
/// form to `by_library`.
nb::object collate(nb::handle samples, Ring* ring,
                   const std::function<nb::object(nb::handle)>& by_library, int depth = 0);

}  // namespace ringloader::python::script
