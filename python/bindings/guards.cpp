// Checks the guards of _plan/guards.py. Without workers that happens before each batch.
#include <array>
#include <tuple>

#include "bindings.h"

namespace ringloader::python {
namespace {

/// Whether `holds` for each group of `N` items that follow each other in the list.
template <std::size_t N>
bool all_hold(const nb::list& list, auto holds) {
  std::array<PyObject*, N> group{};
  for (Py_ssize_t at = 0; at + Py_ssize_t{N} <= Py_SIZE(list.ptr());) {
    for (PyObject*& item : group) item = PyList_GetItem(list.ptr(), at++);
    if (!std::apply(holds, group)) return false;
  }
  return true;
}

bool has_contents(PyObject* container, PyObject* expected) {
  const nb::object now = checked(PySequence_Tuple(container));
  if (Py_SIZE(now.ptr()) != Py_SIZE(expected)) return false;
  for (Py_ssize_t at = 0; at < Py_SIZE(expected); ++at) {
    if (PyTuple_GetItem(now.ptr(), at) != PyTuple_GetItem(expected, at)) return false;
  }
  return true;
}

bool has_result(PyObject* function, PyObject* expected) {
  return checked(PyObject_CallNoArgs(function)).equal(nb::handle(expected));
}

/// The first two lists have an owner, a key and a value for each guard. The others have a
/// container or a function, and what it gave.
bool guards_hold(const nb::list& entries, const nb::list& attributes, const nb::list& contents,
                 const nb::list& results, nb::handle missing) {
  const auto has_entry = [&](PyObject* dict, PyObject* key, PyObject* expected) {
    PyObject* found = PyDict_GetItemWithError(dict, key);
    if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
    return expected == (found == nullptr ? missing.ptr() : found);
  };
  const auto has_attribute = [&](PyObject* owner, PyObject* name, PyObject* expected) {
    // This makes no exception, which takes longer than all else here.
    if (expected == missing.ptr() && PyType_CheckExact(owner)) {
      return PyObject_HasAttr(owner, name) == 0;
    }
    const nb::object found = nb::steal(PyObject_GetAttr(owner, name));
    if (found.is_valid()) return found.ptr() == expected;
    if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw nb::python_error();
    PyErr_Clear();
    return expected == missing.ptr();
  };
  return all_hold<3>(entries, has_entry) && all_hold<3>(attributes, has_attribute) &&
         all_hold<2>(contents, has_contents) && all_hold<2>(results, has_result);
}

}  // namespace

void bind_guards(nb::module_& module) { module.def("guards_hold", guards_hold); }

}  // namespace ringloader::python
