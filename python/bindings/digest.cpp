// Tells in a forked child whether a list of samples has changed. Walking it in Python would touch
// every reference count, and so copy all of its pages into each child.
#include "bindings.h"

namespace ringloader::python {
namespace {

void mix(std::uint64_t& digest, std::uint64_t value) {
  digest = (digest ^ value) * 0x9E3779B97F4A7C15;
  digest ^= digest >> 29;
}

void walk(PyObject* object, int depth, std::uint64_t& digest) {
  mix(digest, reinterpret_cast<std::uintptr_t>(object));
  if (depth == 0) return;
  if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(object);
    mix(digest, size);
    for (Py_ssize_t i = 0; i < size; ++i)
      walk(PySequence_Fast_GET_ITEM(object, i), depth - 1, digest);
  } else if (PyDict_CheckExact(object)) {
    mix(digest, PyDict_Size(object));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value) != 0;) {
      walk(key, depth - 1, digest);
      walk(value, depth - 1, digest);
    }
  }
}

}  // namespace

void bind_digest(nb::module_& module) {
  module.def("identity_digest", [](nb::handle container) {
    constexpr int kDeepest = 6;  // Deeper than the planner follows; it also ends a cycle.
    std::uint64_t digest = 0;
    walk(container.ptr(), kDeepest, digest);
    return digest;
  });
}

}  // namespace ringloader::python
