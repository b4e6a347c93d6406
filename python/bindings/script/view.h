// A view stands for a tensor or a NumPy array while a script runs, and is far cheaper to make.
// No library and no user ever sees one: it becomes the real thing first. All of this needs the GIL.
#pragma once

#include <optional>

#include "../bindings.h"
#include "../exchange.h"
#include "pipeline/memory_batch.h"
#include "strided.h"

namespace ringloader::python::script {

/// What the core needs of NumPy and torch. `Libraries` in _compat/arrays.py describes each.
struct Libraries {
  nb::object ndarray, memmap, tensor, size, from_capsule, describe_tensor, make_real;
  std::array<nb::object, kDtypes> scalars;
  const ExchangeApi* exchange = nullptr;
};
const Libraries& libraries();

/// Call it before anything else here.
void set_libraries(nb::handle given);

struct View {
  PyObject head{};
  Strided array;
  std::optional<Field> memory;  ///< If a script has allocated it.
  nb::object owner;             ///< Otherwise the real array that it is a part of.
  nb::object real;              ///< What it has become, if anything.
  int producer = -1;  ///< The step that the library may as well take, to make the real one.
};

namespace detail {
extern PyTypeObject* view_type;
}

/// Null if it is something else.
inline View* as_view(PyObject* object) {
  return Py_TYPE(object) == detail::view_type ? reinterpret_cast<View*>(object) : nullptr;
}

/// Of a view, a real array or tensor, or a number. False for all else, and for those with a dtype
/// or a state that only their library knows how to handle.
bool describe(PyObject* object, Strided& out);

/// With the memory of `parent`, which is a view or real.
nb::object view_into(PyObject* parent, const Strided& part);

/// Gives `form` dense strides and new memory, which is in the `ring` if that is given and worth it.
nb::object new_view(Strided& form, Ring* ring = nullptr);

/// The one element, as a `Kind::scalar` or a `Kind::number`.
nb::object element_of(const Strided& array, Kind kind);

/// A real array or tensor with the view's memory.
nb::object make_real(const View& view);

/// An int of Python or NumPy, or a tensor that holds one. A bool is none.
std::optional<std::int64_t> integer_of(PyObject* object);

/// Borrowed, from a list or a tuple. Another thread may have shortened a list.
inline PyObject* item_of(PyObject* sequence, Py_ssize_t at) {
  PyObject* item = (PyList_CheckExact(sequence) ? PyList_GetItem : PyTuple_GetItem)(sequence, at);
  if (item == nullptr) throw nb::python_error();
  return item;
}

}  // namespace ringloader::python::script
