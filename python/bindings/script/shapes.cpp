#include <utility>

#include "operations.h"

namespace ringloader::python::script {
namespace {

/// Empty unless the library takes such operands.
std::optional<Outcome> begin(Call& call, Operands operands, Strided& array) {
  if (!describe(operands[0], array) || !array.is_array() || array.count() == 0) return std::nullopt;
  Signature signature;
  signature.add(array);
  for (PyObject* option : operands.subspan(1)) {
    signature.add(reinterpret_cast<std::uintptr_t>(Py_TYPE(option)));
  }
  return call.expect(signature);
}

/// NumPy changes the number of axes by way of `reshape`.
bool has_known_strides(const Strided& array) {
  return array.kind == Kind::tensor || array.is_dense();
}

}  // namespace

bool read_lengths(Operands given, Strided& out) {
  const bool is_packed =
      given.size() == 1 && (PyTuple_Check(given[0]) || PyList_CheckExact(given[0]));
  const Py_ssize_t count = is_packed ? Py_SIZE(given[0]) : std::ssize(given);
  if (count > Strided::kMostAxes) return false;
  out.rank = static_cast<int>(count);
  for (int axis = 0; axis < out.rank; ++axis) {
    PyObject* const item = is_packed ? item_of(given[0], axis) : given[axis];
    const auto length = as_view(item) == nullptr ? integer_of(item) : std::nullopt;
    if (!length || *length >= std::int64_t{1} << 31 || *length < -Strided::kMostAxes) return false;
    out.shape[axis] = *length;
  }
  return true;
}

std::optional<int> axis_of(PyObject* given, int count) {
  const auto axis = PyLong_CheckExact(given) ? integer_of(given) : std::nullopt;
  if (!axis || *axis < -count || *axis >= count) return std::nullopt;
  return static_cast<int>(*axis < 0 ? *axis + count : *axis);
}

nb::object read_only(Call& /*call*/, Operands operands) {
  Strided array;
  if (!describe(operands[0], array) || array.kind != Kind::array) return {};
  array.is_writable = false;
  return view_into(operands[0], array);
}

nb::object reshape(Call& call, Operands operands) {
  Strided array;
  if (!describe(operands[0], array) || !array.is_dense()) return {};
  const std::optional<Outcome> outcome = begin(call, operands, array);
  const std::int64_t count = array.count();
  if (!outcome || !read_lengths(operands.subspan(1), array)) return {};
  std::int64_t* open = nullptr;
  std::int64_t known = 1;
  for (std::int64_t& length : std::span(array.shape).first(array.rank)) {
    if (length == -1 && open == nullptr) {
      open = &length;
      continue;
    }
    known *= length;
    if (length < 1 || known > count) return {};
  }
  if (open != nullptr) *open = count / known;
  if (array.count() != count) return {};
  array.set_dense_strides();
  if (outcome->is_view) return view_into(operands[0], array);
  Strided form = array;  // As from NumPy's `flatten`.
  nb::object copy = call.make(form, *outcome, false);
  return copy_elements(array, form) ? copy : nb::object();
}

nb::object unsqueeze(Call& call, Operands operands) {
  Strided array;
  if (!describe(operands[0], array) || !has_known_strides(array)) return {};
  const std::optional<int> axis = axis_of(operands[1], array.rank + 1);
  if (!axis || !begin(call, operands, array)) return {};
  const std::int64_t stride =
      *axis < array.rank ? array.shape[*axis] * array.strides[*axis] : size_of(array.dtype);
  return array.insert_axis(*axis, 1, stride) ? view_into(operands[0], array) : nb::object();
}

nb::object squeeze(Call& call, Operands operands) {
  Strided array;
  if (!begin(call, operands, array)) return {};
  if (operands.size() == 1) {
    for (int axis = array.rank; axis-- > 0;) {
      if (array.shape[axis] == 1) array.remove_axis(axis);
    }
  } else {
    const std::optional<int> axis = axis_of(operands[1], array.rank);
    if (!axis || array.shape[*axis] != 1) return {};
    array.remove_axis(*axis);
  }
  return view_into(operands[0], array);
}

nb::object permute(Call& call, Operands operands) {
  Strided array;
  Strided order;
  if (!begin(call, operands, array) || !read_lengths(operands.subspan(1), order)) return {};
  const bool swaps = call.variant != 0 && array.kind == Kind::tensor;
  if (order.rank != (operands.size() == 1 ? 0 : swaps ? 2 : array.rank)) return {};
  unsigned seen = 0;
  for (std::int64_t& axis : std::span(order.shape).first(order.rank)) {
    axis += axis < 0 ? array.rank : 0;
    if (axis < 0 || axis >= array.rank || (seen >> axis & 1) != 0) return {};
    seen |= 1U << axis;
  }
  Strided moved = array;
  for (int axis = 0; axis < array.rank; ++axis) {
    std::int64_t from = order.rank == 0 ? array.rank - 1 - axis : order.shape[axis];
    if (swaps && order.rank == 2) {
      from = (seen >> axis & 1) != 0 ? order.shape[0] + order.shape[1] - axis : axis;
    }
    moved.shape[axis] = array.shape[from];
    moved.strides[axis] = array.strides[from];
  }
  return view_into(operands[0], moved);
}

}  // namespace ringloader::python::script
