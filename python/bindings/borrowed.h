// Memory that a Python object lends through the buffer protocol.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings.h"

namespace ringloader::python {

/// Make and destroy it with the GIL held.
class Borrowed {
 public:
  Borrowed(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  ~Borrowed() { PyBuffer_Release(&view_); }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  [[nodiscard]] const Py_buffer& view() const { return view_; }

 private:
  Py_buffer view_{};
};

inline std::vector<std::int64_t> to_indices(nb::handle array) {
  const Borrowed memory(array, PyBUF_C_CONTIGUOUS);
  if (memory.view().itemsize != sizeof(std::int64_t)) throw nb::type_error("indices are int64");
  const auto* first = static_cast<const std::int64_t*>(memory.view().buf);
  return {first, first + memory.view().len / memory.view().itemsize};
}

}  // namespace ringloader::python
