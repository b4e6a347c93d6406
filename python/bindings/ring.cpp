#include "bindings.h"

namespace ringloader::python {

void bind_ring(nb::module_& module) {
  nb::class_<SharedRing>(module, "Ring")
      .def(nb::init<>())
      .def("keep_warm",
           [](const SharedRing& self, std::size_t slots) { self.ring->keep_warm(slots); })
      .def_prop_ro("leased", [](const SharedRing& self) { return self.ring->usage().leased; })
      .def_prop_ro("warm", [](const SharedRing& self) { return self.ring->usage().warm; });
}

}  // namespace ringloader::python
