#include "collate.h"

#include <cstring>

namespace ringloader::python::script {
namespace {

constexpr int kDeepest = 8;

/// torch takes NumPy's numbers by way of a double, which changes the bits of these.
bool is_unusual_nan(const Strided& number) {
  if (number.dtype == Dtype::f16) {
    const auto bits = *reinterpret_cast<const std::uint16_t*>(number.data);
    return (bits & 0x7FFF) > 0x7C00 && bits != 0x7E00;
  }
  if (number.dtype != Dtype::f32) return false;
  const auto size = *reinterpret_cast<const std::uint32_t*>(number.data) & 0x7FFFFFFF;
  return size > 0x7F800000 && size < 0x7FC00000;
}

nb::object stacked(PyObject* samples, Strided first, const Collator& collator) {
  // Of more axes, torch may make a channels-last batch.
  if (first.rank > 3 || first.count() == 0) return {};
  Strided batch = first;
  batch.kind = Kind::tensor;
  batch.is_loose = false;
  batch.insert_axis(0, Py_SIZE(samples), 0);
  nb::object result = collator.allocate(batch);
  if (!result) return {};
  Strided row = batch;
  row.remove_axis(0);
  Strided sample;
  for (Py_ssize_t at = 0; at < batch.shape[0]; ++at, row.data += batch.strides[0]) {
    PyObject* const item = item_of(samples, at);
    const View* view = as_view(item);
    if (view == nullptr && !describe(item, sample)) return {};
    const Strided& array = view != nullptr ? view->array : sample;
    if (array.kind != first.kind || array.dtype != first.dtype || !array.has_shape_of(first))
      return {};
    for (int axis = 0; axis < array.rank; ++axis) {
      const std::int64_t stride = array.strides[axis];
      if (stride < 0 || stride % size_of(array.dtype) != 0) return {};  // torch refuses it.
    }
    if (array.kind == Kind::scalar && is_unusual_nan(array)) return {};
    if (array.is_contiguous()) {
      std::memcpy(row.data, array.data, batch.strides[0]);
    } else {
      copy_elements(array, row);
    }
  }
  return result;
}

/// Whether all have the first one's type and length.
bool are_alike(PyObject* samples) {
  PyObject* const first = item_of(samples, 0);
  const Py_ssize_t length = PyObject_Size(first);
  for (Py_ssize_t at = 1; at < Py_SIZE(samples); ++at) {
    PyObject* const sample = item_of(samples, at);
    if (Py_TYPE(sample) != Py_TYPE(first) || PyObject_Size(sample) != length) return false;
  }
  return true;
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion)
nb::object collate(nb::handle given, const Collator& collator, int depth) {
  const auto& by_library = collator.by_library;
  PyObject* const samples = given.ptr();
  if (!is_sequence(samples) || Py_SIZE(samples) == 0 || depth == kDeepest) return by_library(given);
  const Py_ssize_t count = Py_SIZE(samples);
  const nb::object first = nb::borrow(item_of(samples, 0));
  if (PyUnicode_CheckExact(first.ptr())) return nb::borrow(given);
  if (Strided array; describe(first.ptr(), array)) {
    nb::object batch = stacked(samples, array, collator);
    return batch ? batch : by_library(given);
  }
  const bool is_dict = PyDict_CheckExact(first.ptr());
  if (!(is_dict || is_sequence(first.ptr())) || !are_alike(samples)) return by_library(given);
  if (is_dict) {
    nb::dict fields;
    for (const nb::handle key : checked(PyDict_Keys(first.ptr()))) {
      const nb::object column = checked(PyList_New(count));
      for (Py_ssize_t at = 0; at < count; ++at) {
        PyList_SetItem(column.ptr(), at,
                       checked(PyObject_GetItem(item_of(samples, at), key.ptr())).release().ptr());
      }
      fields[key] = collate(column, collator, depth + 1);
    }
    return fields;
  }
  nb::list fields;
  for (Py_ssize_t field = 0; field < Py_SIZE(first.ptr()); ++field) {
    const nb::object column = checked(PyTuple_New(count));
    for (Py_ssize_t at = 0; at < count; ++at) {
      PyTuple_SetItem(column.ptr(), at, Py_NewRef(item_of(item_of(samples, at), field)));
    }
    fields.append(collate(column, collator, depth + 1));
  }
  return fields;
}

}  // namespace ringloader::python::script
