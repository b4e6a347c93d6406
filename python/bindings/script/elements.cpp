#include <algorithm>
#include <cmath>
#include <functional>

#include "operations.h"

namespace ringloader::python::script {
namespace {

constexpr std::int64_t kMostComputed = 2048;  // For more, the libraries' loops are faster.
constexpr std::int64_t kMostMade = 1 << 26;

class NestedReader {
 public:
  explicit NestedReader(Nested& nested) : nested_(&nested) {}

  bool read(PyObject* sequence, int depth) {
    const Py_ssize_t count = Py_SIZE(sequence);
    if (count == 0 || !note_axis(depth, count)) return false;
    const auto get = PyList_CheckExact(sequence) ? PyList_GetItem : PyTuple_GetItem;
    bool has_ints = false;
    for (Py_ssize_t at = 0; at < count; ++at) {
      if (Py_SIZE(sequence) != count) return false;
      PyObject* const item = get(sequence, at);
      if (PyLong_CheckExact(item)) {
        int overflow = 0;
        const std::int64_t value = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow != 0 || !nested_->numbers->append(value)) return false;
        if (!std::exchange(has_ints, true) && !end(depth + 1, Kind::number, Dtype::i64))
          return false;
      } else if (PyFloat_CheckExact(item)) {
        if (!nested_->numbers->append(PyFloat_AsDouble(item))) return false;
        if (!end(depth + 1, Kind::number, Dtype::f64)) return false;
      } else if (!(is_sequence(item) ? read(item, depth + 1) : read_leaf(item, depth + 1))) {
        return false;
      }
    }
    return true;
  }

 private:
  bool note_axis(int depth, std::int64_t length) {
    Strided& form = nested_->form;
    if (depth >= Strided::kMostAxes) return false;
    if (depth < form.rank) return form.shape[depth] == length;
    return nested_->leaves == 0 && form.insert_axis(depth, length, 0);
  }

  bool end(int depth, Kind kind, Dtype dtype) {
    nested_->leaves |= leaf_of(kind, dtype);
    return depth == nested_->form.rank;
  }

  bool read_leaf(PyObject* item, int depth) {
    Strided leaf;
    // torch takes a tensor of one element for a number.
    if (!describe(item, leaf) || (leaf.kind == Kind::tensor && leaf.rank > 0)) return false;
    for (int axis = 0; axis < leaf.rank; ++axis) {
      if (leaf.shape[axis] == 0 || !note_axis(depth++, leaf.shape[axis])) return false;
    }
    return end(depth, leaf.kind, leaf.dtype) && nested_->numbers->append(leaf);
  }

  Nested* nested_;
};

nb::object convert_list(Call& call, PyObject* list) {
  thread_local Numbers numbers;
  Nested nested{{}, &numbers};
  if (!nested.read(list)) return {};
  const auto outcome = call.expect(
      Signature().add(nested.leaves).add(nested.form.rank).add(PyList_CheckExact(list) ? 1 : 2));
  if (!outcome || outcome->kind > Kind::tensor) return {};
  call.is_costly = true;
  nb::object result = call.make(nested.form, *outcome, false);
  return numbers.store(nested.form) ? result : nb::object();
}

nb::object fill(const Call& call, Strided& form, const Outcome& outcome, const Strided& value,
                bool is_loose) {
  Strided element;
  element.dtype = outcome.dtype;
  element.data = reinterpret_cast<std::byte*>(&element.number);
  if (value.rank != 0 || !copy_elements(value, element)) return {};
  nb::object result = call.make(form, outcome, is_loose);
  if (!result) return {};
  if (element.number == 0) {
    std::fill_n(form.data, form.count() * size_of(form.dtype), std::byte{0});
    return result;
  }
  return element.broadcast_to(form) && copy_elements(element, form) ? result : nb::object();
}

template <typename T>
bool compute_one(Arithmetic operation, T& left, T right) {
  constexpr bool kAreFloats = std::is_floating_point_v<T>;
  if (operation >= Arithmetic::eq) {
    const std::array holds{left == right, left != right, left<right, left <= right, left> right,
                           left >= right};
    left = holds[static_cast<int>(operation) - static_cast<int>(Arithmetic::eq)];
    return true;
  }
  if constexpr (kAreFloats) {
    switch (operation) {
      case Arithmetic::add:
        return std::isfinite(left += right);
      case Arithmetic::sub:
        return std::isfinite(left -= right);
      case Arithmetic::mul:
        return std::isfinite(left *= right);
      case Arithmetic::truediv:
        return std::isfinite(left /= right);
      case Arithmetic::mod:
        return !std::signbit(left) && right > 0 && std::isfinite(left = std::fmod(left, right));
      default:
        return false;
    }
  } else {
    switch (operation) {
      case Arithmetic::add:
        return !__builtin_add_overflow(left, right, &left);
      case Arithmetic::sub:
        return !__builtin_sub_overflow(left, right, &left);
      case Arithmetic::mul:
        return !__builtin_mul_overflow(left, right, &left);
      default:
        if (left < 0 || right <= 0 || operation == Arithmetic::truediv) return false;
        left = operation == Arithmetic::mod ? left % right : left / right;
        return true;
    }
  }
}

/// `right` has as many numbers as `left`, or one. To compute floats as doubles changes no bit.
template <typename T>
bool compute_all(Arithmetic operation, std::vector<T>& left, const std::vector<T>& right) {
  const std::size_t step = right.size() == 1 ? 0 : 1;
  for (std::size_t at = 0; at < left.size(); ++at) {
    if (!compute_one(operation, left[at], right[at * step])) return false;
  }
  return true;
}

}  // namespace

bool Nested::read(PyObject* value) {
  numbers->clear();
  return is_sequence(value) && NestedReader(*this).read(value, 0);
}

nb::object convert(Call& call, Operands operands) {
  PyObject* const value = operands[0];
  if (is_sequence(value)) return call.variant == 0 ? convert_list(call, value) : nb::object();
  Strided array;
  if (!describe(value, array) || array.count() == 0) return {};
  const bool goes_backwards = std::ranges::any_of(std::span(array.strides).first(array.rank),
                                                  [](std::int64_t stride) { return stride < 0; });
  Signature signature;
  for (const bool fact :
       {array.is_contiguous(), array.is_writable, array.count() == 1, goes_backwards}) {
    signature.add(fact ? 1 : 2);
  }
  const std::optional<Outcome> outcome = call.expect(signature.add(array));
  if (!outcome) return {};
  if (outcome->is_view) {
    array.kind = outcome->kind;
    array.is_writable = outcome->is_writable;
    return view_into(value, array);
  }
  Strided form = array;
  if (outcome->kind > Kind::tensor) {
    form.dtype = outcome->dtype;
    form.data = reinterpret_cast<std::byte*>(&form.number);
    const bool fits = array.count() == 1 && copy_elements(array, form);
    return fits ? element_of(form, outcome->kind) : nb::object();
  }
  nb::object result = call.make(form, *outcome, !array.is_row_major());
  return result && copy_elements(array, form) ? result : nb::object();
}

nb::object to_list(Call& /*call*/, Operands operands) {
  const View* view = as_view(operands[0]);
  if (view == nullptr || view->array.rank > 1) return {};
  if (view->array.rank == 0) return element_of(view->array, Kind::number);
  thread_local Numbers numbers;
  numbers.clear();
  if (view->array.dtype == Dtype::boolean || !numbers.append(view->array)) return {};
  const Numbers own = std::move(numbers);  // A new list may start the garbage collector.
  nb::object list = checked(PyList_New(view->array.shape[0]));
  for (Py_ssize_t at = 0; at < view->array.shape[0]; ++at) {
    PyObject* item =
        own.are_floats ? PyFloat_FromDouble(own.floats[at]) : PyLong_FromLongLong(own.integers[at]);
    PyList_SetItem(list.ptr(), at, checked(item).release().ptr());
  }
  return list;
}

nb::object full(Call& call, Operands operands) {
  Strided value;
  Strided form;
  if (!describe(operands[0], value) || value.is_array()) return {};
  if (!read_lengths(operands.subspan(1), form)) return {};
  Signature signature;
  signature.add(value).add(form.rank);
  for (PyObject* given : operands.subspan(1)) {
    signature.add(reinterpret_cast<std::uintptr_t>(Py_TYPE(given)));
  }
  for (std::int64_t axis = 0, count = 1; axis < form.rank; ++axis) {
    count *= std::max<std::int64_t>(form.shape[axis], 1);
    if (form.shape[axis] < 0 || count > kMostMade) return {};
  }
  const std::optional<Outcome> outcome = call.expect(signature);
  return outcome ? fill(call, form, *outcome, value, false) : nb::object();
}

nb::object full_like(Call& call, Operands operands) {
  Strided form;
  Strided value;
  if (!describe(operands[0], form) || !describe(operands[1], value) || value.is_array()) return {};
  const std::optional<Outcome> outcome = call.expect(Signature().add(form).add(value));
  return outcome ? fill(call, form, *outcome, value, !form.is_row_major()) : nb::object();
}

nb::object compute(Call& call, Operands operands) {
  if (as_view(operands[0]) == nullptr && as_view(operands[1]) == nullptr) return {};
  const auto operation = static_cast<Arithmetic>(call.variant);
  Strided left;
  Strided right;
  if (!describe(operands[0], left) || !describe(operands[1], right)) return {};
  const auto is_torchs = [](const Strided& it) { return it.kind == Kind::tensor; };
  const auto is_numpys = [](const Strided& it) {
    return it.kind == Kind::array || it.kind == Kind::scalar;
  };
  if ((is_torchs(left) && is_numpys(right)) || (is_numpys(left) && is_torchs(right))) return {};
  // torch multiplies a number by the reciprocal of the tensor.
  if (operation == Arithmetic::truediv && is_torchs(right) && !is_torchs(left)) return {};

  const bool is_loose =
      !left.is_row_major() || !right.is_row_major() ||
      (left.rank > 1 && right.rank > 0 && !right.is_dense() && !left.has_shape_of(right));
  const std::optional<Outcome> outcome = call.expect(Signature().add(left).add(right));
  const Strided& main =
      right.is_array() && (!left.is_array() || right.rank > left.rank) ? right : left;
  Strided form = main;
  if (!outcome || outcome->kind > Kind::tensor || form.count() == 0 || form.count() > kMostComputed)
    return {};

  // The libraries agree with the exact comparison if both sides fit the dtype of the larger.
  const bool compares = operation >= Arithmetic::eq;
  const Dtype common = compares ? main.dtype : outcome->dtype;
  const Strided& other = &main == &left ? right : left;
  if (compares && other.kind != Kind::number && other.dtype != common) return {};
  if (compares && is_float(other.dtype) && !is_float(common)) return {};
  if (common == Dtype::boolean) return {};
  thread_local std::array<Numbers, 2> sides;
  const auto load = [&](Strided& operand, Numbers& numbers) {
    numbers.clear();
    const bool stays_one = operand.rank == 0 && &operand == &right;
    return (stays_one || operand.broadcast_to(form)) && numbers.append(operand) &&
           numbers.round_to(common);
  };
  if (!load(left, sides[0]) || !load(right, sides[1])) return {};
  if (!(sides[0].are_floats ? compute_all(operation, sides[0].floats, sides[1].floats)
                            : compute_all(operation, sides[0].integers, sides[1].integers))) {
    return {};
  }
  nb::object result = call.make(form, *outcome, is_loose);
  return result && sides[0].store(form) ? result : nb::object();
}

}  // namespace ringloader::python::script
