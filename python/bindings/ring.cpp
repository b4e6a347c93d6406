#include <nanobind/stl/string.h>
#include <sys/mman.h>

#include <bit>

#include "bindings.h"
#include "io/heap.h"
#include "ring/producer.h"

namespace ringloader::python {
namespace {

std::uintptr_t address_of(std::span<std::byte> memory) {
  return reinterpret_cast<std::uintptr_t>(memory.data());
}

/// A second mapping of shared memory, which stays when the first is closed.
class SecondMapping {
 public:
  SecondMapping(std::uintptr_t first, std::size_t size)
      : address_(mremap(std::bit_cast<void*>(first), 0, size, MREMAP_MAYMOVE)), size_(size) {
    if (address_ != MAP_FAILED) return;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
  ~SecondMapping() { munmap(address_, size_); }
  SecondMapping(const SecondMapping&) = delete;
  SecondMapping& operator=(const SecondMapping&) = delete;

  [[nodiscard]] std::uintptr_t address() const { return std::bit_cast<std::uintptr_t>(address_); }

 private:
  void* address_;
  std::size_t size_;
};

void bind_workers(nb::module_& module) {
  nb::class_<Lease>(module, "Slot")
      .def("__init__",
           [](Lease* self, const SharedRing& shared, std::size_t bytes) {
             new (self) Lease(shared.ring->acquire_up_to(bytes));
           })
      .def_prop_ro("offset", &Lease::offset)
      .def_prop_ro("address", [](const Lease& self) { return address_of(self.bytes()); })
      .def("take_over", [](Lease& self, std::size_t used) {
        self.shrink(used);
        self.hand_over();
      });
  nb::class_<SharedFile>(module, "SharedFile")
      .def(nb::init<>())
      .def(nb::init<int>())
      .def_prop_ro("descriptor", &SharedFile::descriptor)
      .def("discard", &SharedFile::discard);
  nb::class_<ProducerView>(module, "ProducerView")
      .def(nb::init<const SharedFile&, std::uint64_t, std::size_t>(), nb::keep_alive<1, 2>())
      .def_prop_ro("address", [](const ProducerView& self) { return address_of(self.bytes()); })
      .def("prepare", &ProducerView::prepare)
      .def("detach", &ProducerView::detach);
  module.def("exit_with", exit_with);
  module.def("keep_freed_memory", keep_freed_memory);
  module.def("give_back_freed_memory", give_back_freed_memory);
}

}  // namespace

void bind_ring(nb::module_& module) {
  nb::class_<SharedRing>(module, "Ring")
      .def(nb::init<>())
      .def("keep_warm",
           [](const SharedRing& self, std::size_t slots) { self.ring->keep_warm(slots); })
      .def("cool_idle", [](const SharedRing& self) { self.ring->cool_idle(); })
      .def(
          "start_pinning",
          [](const SharedRing& self, const std::string& library, int device) {
            self.ring->start_pinning(library, device);
          },
          nb::call_guard<WithoutGil>())
      .def(
          "pin",
          [](const SharedRing& self, std::uintptr_t address) {
            return self.ring->pin(std::bit_cast<const std::byte*>(address));
          },
          nb::call_guard<WithoutGil>())
      .def_static("settle", &Ring::settle, nb::call_guard<WithoutGil>())
      .def_prop_ro("pinning_failure",
                   [](const SharedRing& self) { return self.ring->pinning_failure(); })
      .def_prop_ro("pinned", [](const SharedRing& self) { return self.ring->usage().pinned; })
      .def_prop_ro("descriptor", [](const SharedRing& self) { return self.ring->descriptor(); })
      .def_prop_ro("leased", [](const SharedRing& self) { return self.ring->usage().leased; })
      .def_prop_ro("warm", [](const SharedRing& self) { return self.ring->usage().warm; });
  nb::class_<SecondMapping>(module, "SecondMapping")
      .def(nb::init<std::uintptr_t, std::size_t>())
      .def_prop_ro("address", &SecondMapping::address);
  bind_workers(module);
}

}  // namespace ringloader::python
