#include "bindings.h"

namespace ringloader::python {

void bind_ring(nb::module_& module) {
  nb::class_<SharedRing>(module, "Ring")
      .def(nb::init<>())
      .def_prop_ro("leased", [](const SharedRing& self) { return self.ring->usage().leased; })
      .def_prop_ro("warm", [](const SharedRing& self) { return self.ring->usage().warm; });
}

}  // namespace ringloader::python
