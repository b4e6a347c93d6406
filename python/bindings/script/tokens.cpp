#include <algorithm>

#include "operations.h"

namespace ringloader::python::script {
namespace {

/// What transformers' `DataCollatorWithPadding` makes of flat lists of ints, and of numbers.
class Padder {
 public:
  Padder(const Call& call, PyObject* samples, bool is_left)
      : call_(&call), samples_(samples), count_(Py_SIZE(samples)), is_left_(is_left) {}

  /// Returns the longest, or 0.
  std::int64_t measure(PyObject* main) {
    for (Py_ssize_t at = 0; at < count_; ++at) {
      PyObject* const ids = field(at, main);
      Strided array;
      const bool is_list = ids != nullptr && PyList_CheckExact(ids);
      if (!is_list && (ids == nullptr || !describe(ids, array) || array.rank != 1)) return 0;
      if (at == 0) has_arrays_ = !is_list;
      lengths_.push_back(is_list ? Py_SIZE(ids) : array.shape[0]);
    }
    return std::ranges::min(lengths_) > 0 ? std::ranges::max(lengths_) : 0;
  }

  /// Without a `key` it makes the attention mask.
  nb::object padded(PyObject* key, std::int64_t width, std::int64_t filler) const {
    Strided batch;
    batch.rank = 2;
    batch.shape = {count_, width};
    nb::object result =
        call_->make(batch, {.kind = Kind::tensor, .dtype = Dtype::i64}, false, true);
    std::fill_n(reinterpret_cast<std::int64_t*>(batch.data), batch.count(), filler);
    Strided row = batch;
    row.remove_axis(0);
    for (Py_ssize_t at = 0; at < count_; ++at) {
      row.shape[0] = lengths_[at];
      row.data = batch.data + at * batch.strides[0] +
                 (is_left_ ? width - lengths_[at] : 0) * row.strides[0];
      if (key == nullptr) {
        std::fill_n(reinterpret_cast<std::int64_t*>(row.data), lengths_[at], 1);
      } else if (!copy_row(field(at, key), row)) {
        return {};
      }
    }
    return result;
  }

  /// A field that is not padded.
  nb::object stacked(PyObject* key) const {
    const nb::list column;
    for (Py_ssize_t at = 0; at < count_; ++at) {
      PyObject* const value = field(at, key);
      if (value == nullptr || PyList_Append(column.ptr(), value) != 0) return {};
    }
    Numbers numbers;
    Nested nested{{}, &numbers};
    // NumPy's numbers keep their dtype, and arrays become lists only along with the main field.
    constexpr std::uint64_t kBools = 0x0001000100010001;
    const std::uint64_t others = has_arrays_ ? leaves_of(Kind::scalar) : ~leaves_of(Kind::number);
    if (!nested.read(column.ptr())) return {};
    const bool are_usual = nested.leaves == leaf_of(Kind::scalar, Dtype::i64) ||
                           nested.leaves == leaf_of(Kind::scalar, Dtype::f32);
    if (!are_usual && (nested.leaves & (kBools | others)) != 0) return {};
    const Dtype dtype = numbers.are_floats ? Dtype::f32 : Dtype::i64;
    nb::object result =
        call_->make(nested.form, {.kind = Kind::tensor, .dtype = dtype}, false, true);
    return numbers.store(nested.form) ? result : nb::object();
  }

 private:
  /// Borrowed, or null.
  PyObject* field(Py_ssize_t at, PyObject* key) const {
    PyObject* const sample = item_of(samples_, at);
    return PyDict_CheckExact(sample) ? PyDict_GetItem(sample, key) : nullptr;
  }

  bool copy_row(PyObject* ids, const Strided& row) const {
    if (ids == nullptr) return false;
    if (PyList_CheckExact(ids)) {
      thread_local Numbers numbers;
      Nested nested{{}, &numbers};
      return nested.read(ids) && nested.leaves == leaf_of(Kind::number, Dtype::i64) &&
             nested.form.has_shape_of(row) && numbers.store(row);
    }
    Strided array;
    return has_arrays_ && describe(ids, array) && is_integer(array.dtype) &&
           array.has_shape_of(row) && copy_elements(array, row);
  }

  const Call* call_;
  PyObject* samples_;
  Py_ssize_t count_;
  bool is_left_;
  bool has_arrays_ = false;  ///< Then the collator turns all arrays into lists.
  std::vector<std::int64_t> lengths_;
};

}  // namespace

nb::object pad_fields(Call& call, Operands operands) {
  PyObject* const samples = operands[0];
  if (!PyList_CheckExact(samples) || Py_SIZE(samples) == 0) return {};
  Padder padder(call, samples, operands[5] == Py_True);
  const std::int64_t longest = padder.measure(operands[1]);
  const std::int64_t multiple = integer_of(operands[4]).value_or(1);
  const std::int64_t width =
      (integer_of(operands[3]).value_or(longest) + multiple - 1) / multiple * multiple;
  if (longest == 0 || longest > width) return {};
  const auto fillers = nb::borrow<nb::dict>(operands[2]);
  nb::dict fields;
  for (const nb::handle key : checked(PyDict_Keys(item_of(samples, 0)))) {
    if (!PyUnicode_CheckExact(key.ptr())) return {};
    nb::object field = fillers.contains(key)
                           ? padder.padded(key.ptr(), width, nb::cast<std::int64_t>(fillers[key]))
                           : padder.stacked(key.ptr());
    if (!field) return {};
    fields[key] = field;
  }
  if (fillers.contains("attention_mask") && !fields.contains("attention_mask")) {
    fields["attention_mask"] = padder.padded(nullptr, width, 0);
  }
  return fields;
}

}  // namespace ringloader::python::script
