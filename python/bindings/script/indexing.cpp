#include <algorithm>

#include "operations.h"

namespace ringloader::python::script {
namespace {

/// Applies the parts of a key that pick by place alone.
class Selection {
 public:
  explicit Selection(Strided& array) : array_(&array) {}

  bool apply(PyObject* key) {
    if (!PyTuple_CheckExact(key)) return apply_part(key, 0);
    const Py_ssize_t count = Py_SIZE(key);
    for (Py_ssize_t at = 0; at < count; ++at) {
      int later = 0;
      PyObject* const part = item_of(key, at);
      for (Py_ssize_t next = at + 1; part == Py_Ellipsis && next < count; ++next) {
        later += static_cast<int>(item_of(key, next) != Py_None);
      }
      if (!apply_part(part, later)) return false;
    }
    return true;
  }

  bool has_ellipsis = false;

 private:
  bool apply_part(PyObject* part, int later_axes) {
    Strided& array = *array_;
    if (part == Py_Ellipsis) {
      if (std::exchange(has_ellipsis, true) || array.rank - later_axes < axis_) return false;
      axis_ = array.rank - later_axes;
      return true;
    }
    if (part == Py_None) {
      const std::int64_t stride =
          axis_ < array.rank ? array.shape[axis_] * array.strides[axis_] : size_of(array.dtype);
      return array.insert_axis(axis_++, 1, array.kind == Kind::tensor ? stride : 0);
    }
    if (axis_ == array.rank) return false;
    if (PySlice_Check(part)) return apply_slice(part);
    if (array.kind == Kind::array && as_view(part) != nullptr) return false;
    if (array.kind == Kind::array && libraries().tensor.is(nb::handle(part).type())) return false;
    const std::optional<std::int64_t> place = integer_of(part);
    const std::int64_t count = array.shape[axis_];
    if (!place || *place < -count || *place >= count) return false;
    array.data += (*place < 0 ? *place + count : *place) * array.strides[axis_];
    array.remove_axis(axis_);
    return true;
  }

  bool apply_slice(PyObject* slice) {
    Strided& array = *array_;
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(slice, &start, &stop, &step) != 0) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
      PyErr_Clear();
      return false;
    }
    constexpr Py_ssize_t kLongestStep = 1 << 20;
    if ((step < 0 && array.kind == Kind::tensor) || std::abs(step) > kLongestStep) return false;
    const Py_ssize_t count = PySlice_AdjustIndices(array.shape[axis_], &start, &stop, step);
    if (count > 0) array.data += start * array.strides[axis_];
    if (count > 0 || array.kind == Kind::tensor) array.strides[axis_] *= step;
    array.shape[axis_++] = count;
    return true;
  }

  Strided* array_;
  int axis_ = 0;
};

/// `array[rows]`, where those are a flat list or array of integers.
nb::object take(const Call& call, const Strided& array, PyObject* key) {
  thread_local Numbers rows;
  if (PyList_CheckExact(key)) {
    rows.clear();
    for (Py_ssize_t at = 0; at < Py_SIZE(key); ++at) {
      PyObject* const item = item_of(key, at);
      const auto row = PyLong_CheckExact(item) ? integer_of(item) : std::nullopt;
      if (!row) return {};
      rows.append(*row);
    }
  } else {
    Strided given;
    if (!describe(key, given) || given.rank != 1 || given.kind != array.kind) return {};
    constexpr std::int64_t kMostPicked = 512;  // The library takes less for each row.
    if (given.shape[0] > kMostPicked) return {};
    rows.clear();
    if (given.dtype < Dtype::i32 || given.dtype > Dtype::i64 || !rows.append(given)) return {};
  }
  if (array.rank == 0 || array.count() == 0 || rows.integers.empty()) return {};
  Strided form = array;
  form.shape[0] = std::ssize(rows.integers);
  const bool is_loose =
      array.rank > 1 && (!array.is_row_major() || form.shape[0] == 1 ||
                         std::ranges::count(std::span(array.shape).first(array.rank), 1) > 0);
  nb::object result = call.make(form, {.kind = array.kind, .dtype = array.dtype}, is_loose);
  if (!result) return {};
  Strided from = array;
  Strided to = form;
  from.remove_axis(0);
  to.remove_axis(0);
  for (const std::int64_t row : rows.integers) {
    if (row < -array.shape[0] || row >= array.shape[0]) return {};
    from.data = array.data + (row < 0 ? row + array.shape[0] : row) * array.strides[0];
    copy_elements(from, to);
    to.data += form.strides[0];
  }
  return result;
}

/// `array[mask] = number`
bool fill_where(const Strided& array, PyObject* key, const Strided& value) {
  Strided mask;
  if (value.kind != Kind::number || !describe(key, mask) || mask.dtype != Dtype::boolean ||
      mask.kind != array.kind || !mask.has_shape_of(array) || !mask.is_contiguous() ||
      !array.is_contiguous() || array.rank == 0 || overlap(array, mask)) {
    return false;
  }
  Strided element = array;
  element.rank = 0;
  element.data = reinterpret_cast<std::byte*>(&element.number);
  if (!copy_elements(value, element)) return false;
  const std::int64_t size = size_of(array.dtype);
  for (std::int64_t at = 0, count = array.count(); at < count; ++at) {
    if (mask.data[at] != std::byte{0}) std::copy_n(element.data, size, array.data + at * size);
  }
  return true;
}

bool store_list(const Strided& target, PyObject* list) {
  thread_local Numbers numbers;
  Nested nested{{}, &numbers};
  return target.kind == Kind::array && nested.read(list) &&
         (nested.leaves & ~leaves_of(Kind::number)) == 0 && nested.form.has_shape_of(target) &&
         numbers.store(target);
}

}  // namespace

bool overlap(const Strided& one, const Strided& other) {
  const auto range_of = [](const Strided& array) {
    auto begin = reinterpret_cast<std::intptr_t>(array.data);
    std::intptr_t end = begin + size_of(array.dtype);
    for (int axis = 0; axis < array.rank; ++axis) {
      const std::int64_t reach = (array.shape[axis] - 1) * array.strides[axis];
      (reach < 0 ? begin : end) += reach;
    }
    return std::pair(begin, end);
  };
  const auto [begin, end] = range_of(one);
  const auto [others_begin, others_end] = range_of(other);
  return begin < others_end && others_begin < end;
}

nb::object index(Call& call, Operands operands) {
  PyObject* const container = operands[0];
  PyObject* const key = operands[1];
  const bool is_ordered = is_sequence(container) || PyUnicode_CheckExact(container);
  if (is_ordered || PyDict_CheckExact(container)) {
    if (as_view(key) == nullptr) {
      return PyTuple_CheckExact(key) ? nb::object() : checked(PyObject_GetItem(container, key));
    }
    const auto place = is_ordered ? integer_of(key) : std::nullopt;
    return place ? checked(PyObject_GetItem(container, nb::int_(*place).ptr())) : nb::object();
  }
  Strided array;
  if (!describe(container, array) || !array.is_array()) return {};
  Strided part = array;
  Selection selection(part);
  if (!selection.apply(key)) return take(call, array, key);
  const bool is_scalar = part.rank == 0 && part.kind == Kind::array && !selection.has_ellipsis;
  return is_scalar ? element_of(part, Kind::scalar) : view_into(container, part);
}

nb::object index_by_int(Call& call, Operands operands) {
  const auto place = PyLong_CheckExact(operands[1]) ? integer_of(operands[1]) : std::nullopt;
  Strided array;
  if (!place || *place < 0) return {};
  if (describe(operands[0], array) && (array.rank == 0 || *place >= array.shape[0])) return {};
  return index(call, operands);
}

nb::object within(Call& /*call*/, Operands operands) {
  const bool may_be_int =
      as_view(operands[0]) == nullptr && !libraries().tensor.is(nb::handle(operands[0]).type());
  const auto place = may_be_int ? integer_of(operands[0]) : std::nullopt;
  return place && *place >= 0 && place < integer_of(operands[1]) ? nb::int_(*place) : nb::object();
}

nb::object unpack(Call& /*call*/, Operands operands) {
  const bool fits = is_sequence(operands[0]) && Py_SIZE(operands[0]) == integer_of(operands[1]);
  return fits ? nb::borrow(operands[0]) : nb::object();
}

nb::object assign(Call& /*call*/, Operands operands) {
  if ((PyDict_CheckExact(operands[0]) && PyUnicode_CheckExact(operands[1])) ||
      (PyList_CheckExact(operands[0]) && PyLong_CheckExact(operands[1]))) {
    if (PyObject_SetItem(operands[0], operands[1], operands[2]) != 0) throw nb::python_error();
    return nb::none();
  }
  Strided array;
  Strided value;
  if (!describe(operands[0], array) || !array.is_array() || !array.is_writable) return {};
  Strided target = array;
  const bool is_known = describe(operands[2], value);
  if (!Selection(target).apply(operands[1])) {
    return is_known && fill_where(array, operands[1], value) ? nb::none() : nb::object();
  }
  for (int axis = 0; axis < target.rank; ++axis) {
    if (target.strides[axis] == 0 && target.shape[axis] != 1) return {};
  }
  if (!is_known) return store_list(target, operands[2]) ? nb::none() : nb::object();
  const bool suits = value.kind == Kind::number || value.kind == target.kind ||
                     (value.kind == Kind::scalar && target.kind == Kind::array);
  if (!suits || overlap(target, value)) return {};
  // The library writes nothing before it refuses a number, even into no elements.
  Strided element = target;
  if (value.rank == 0) {
    element.rank = 0;
    element.data = reinterpret_cast<std::byte*>(&element.number);
    if (!copy_elements(value, element)) return {};
  }
  Strided& source = value.rank == 0 ? element : value;
  return source.broadcast_to(target) && copy_elements(source, target) ? nb::none() : nb::object();
}

nb::object make_slice(Call& /*call*/, Operands operands) {
  std::array<nb::object, 3> bounds;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    bounds[at] = nb::borrow(operands[at]);
    if (operands[at] == Py_None || PyLong_CheckExact(operands[at])) continue;
    const std::optional<std::int64_t> bound = integer_of(operands[at]);
    if (!bound) return {};
    bounds[at] = nb::int_(*bound);
  }
  return checked(PySlice_New(bounds[0].ptr(), bounds[1].ptr(), bounds[2].ptr()));
}

nb::object length(Call& /*call*/, Operands operands) {
  if (is_sequence(operands[0])) return nb::int_(Py_SIZE(operands[0]));
  Strided array;
  return describe(operands[0], array) && array.rank > 0 ? nb::int_(array.shape[0]) : nb::object();
}

nb::object shape(Call& /*call*/, Operands operands) {
  const View* view = as_view(operands[0]);
  if (view == nullptr) return {};
  const nb::object lengths = checked(PyTuple_New(view->array.rank));
  for (int axis = 0; axis < view->array.rank; ++axis) {
    PyTuple_SetItem(lengths.ptr(), axis, nb::int_(view->array.shape[axis]).release().ptr());
  }
  return view->array.kind == Kind::tensor ? libraries().size(lengths) : lengths;
}

nb::object size(Call& call, Operands operands) {
  Strided tensor;
  if (!describe(operands[0], tensor) || tensor.kind != Kind::tensor) return {};
  if (operands.size() == 1) return shape(call, operands);
  const std::optional<int> axis = axis_of(operands[1], tensor.rank);
  return axis ? nb::int_(tensor.shape[*axis]) : nb::object();
}

}  // namespace ringloader::python::script
