#include <algorithm>
#include <bit>

#include "operations.h"

namespace ringloader::python::script {
namespace {

/// Arrays of one library and one rank, from a list or a tuple.
struct Pieces {
  bool read(PyObject* sequence) {
    if (!is_sequence(sequence) || Py_SIZE(sequence) == 0) return false;
    all.resize(Py_SIZE(sequence));
    for (Py_ssize_t at = 0; Strided& piece : all) {
      if (!describe(item_of(sequence, at++), piece) || !piece.is_array()) return false;
      if (piece.kind != all[0].kind || piece.rank != all[0].rank) return false;
      dtypes |= 1U << static_cast<int>(piece.dtype);
      // With four axes torch looks for channels-last, and NumPy always follows its operands.
      is_loose |=
          (piece.kind == Kind::array || piece.rank > 3) && piece.rank > 1 && !piece.is_row_major();
    }
    return true;
  }

  [[nodiscard]] Signature signature() const { return Signature().add(all[0]).add(dtypes); }

  std::vector<Strided> all;
  unsigned dtypes = 0;
  bool is_loose = false;
};

nb::object join(Call& call, Pieces& pieces, int axis, const Signature& signature) {
  Strided form = pieces.all[0];
  std::int64_t total = 0;
  for (const Strided& piece : pieces.all) {
    form.shape[axis] = piece.shape[axis];
    if (!piece.has_shape_of(form)) return {};
    total += piece.shape[axis];
  }
  form.shape[axis] = total;
  const auto outcome = form.count() > 0 ? call.expect(signature) : std::nullopt;
  if (!outcome) return {};
  call.is_costly = pieces.all.size() > 2;
  // NumPy orders axes by the operands' strides, of which those of length 1 say nothing.
  const bool is_unclear = form.kind == Kind::array && form.rank > 2 &&
                          std::ranges::count(std::span(form.shape).first(form.rank), 1) > 0;
  nb::object result = call.make(form, *outcome, pieces.is_loose || is_unclear, true);
  if (!result) return {};
  for (const Strided& piece : pieces.all) {
    form.shape[axis] = piece.shape[axis];
    if (!copy_elements(piece, form)) return {};
    form.data += piece.shape[axis] * form.strides[axis];
  }
  return result;
}

/// Writes `value`, which is a number, to all of `to`.
bool fill_with(PyObject* value, const Strided& to) {
  Strided given;
  Strided element;
  element.dtype = to.dtype;
  element.data = reinterpret_cast<std::byte*>(&element.number);
  constexpr std::int64_t kLargest = std::int64_t{1} << 53;  // torch takes it as a double.
  if (!describe(value, given) || given.kind != Kind::number) return false;
  if (given.dtype == Dtype::i64 && (given.number > kLargest || given.number < -kLargest))
    return false;
  return copy_elements(given, element) && element.broadcast_to(to) && copy_elements(element, to);
}

}  // namespace

nb::object concatenate(Call& call, Operands operands) {
  Pieces pieces;
  if (!pieces.read(operands[0])) return {};
  const std::optional<int> axis = axis_of(operands[1], pieces.all[0].rank);
  return axis ? join(call, pieces, *axis, pieces.signature()) : nb::object();
}

nb::object stack(Call& call, Operands operands) {
  Pieces pieces;
  if (!pieces.read(operands[0])) return {};
  const Signature signature = pieces.signature();
  const std::optional<int> axis = axis_of(operands[1], pieces.all[0].rank + 1);
  if (!axis) return {};
  pieces.is_loose |= *axis != 0 && pieces.all[0].rank > 1;
  for (Strided& piece : pieces.all) {
    if (!piece.insert_axis(*axis, 1, 0)) return {};
  }
  return join(call, pieces, *axis, signature);
}

nb::object pad(Call& call, Operands operands) {
  Strided array;
  Strided widths;
  if (!describe(operands[0], array) || !array.is_array() || array.rank == 0) return {};
  if (array.kind == Kind::array && array.rank > 1) return {};  // NumPy pads each axis.
  if (!read_lengths(operands.subspan(1, 2), widths) || array.count() == 0) return {};
  const auto [before, after] = std::pair(widths.shape[0], widths.shape[1]);
  constexpr std::int64_t kMostAdded = 1 << 20;
  if (std::min(before, after) < 0 || before + after > kMostAdded) return {};
  const std::optional<Outcome> outcome = call.expect(Signature().add(array));
  if (!outcome) return {};
  const int last = array.rank - 1;
  Strided form = array;
  form.shape[last] += before + after;
  call.is_costly = true;
  nb::object result = call.make(form, *outcome, array.rank > 3 || !array.is_row_major());
  if (!result || !fill_with(operands[3], form)) return {};
  form.shape[last] = array.shape[last];
  form.data += before * form.strides[last];
  return copy_elements(array, form) ? result : nb::object();
}

nb::object pad_sequence(Call& call, Operands operands) {
  Pieces pieces;
  if (!pieces.read(operands[0]) || pieces.all[0].rank == 0 || !PyBool_Check(operands[1])) return {};
  if (!PyUnicode_CheckExact(operands[3]) || std::popcount(pieces.dtypes) != 1) return {};
  const bool is_left = PyUnicode_CompareWithASCIIString(operands[3], "left") == 0;
  if (!is_left && PyUnicode_CompareWithASCIIString(operands[3], "right") != 0) return {};
  Strided form = pieces.all[0];
  std::int64_t longest = 0;
  for (const Strided& piece : pieces.all) {
    form.shape[0] = piece.shape[0];
    if (!piece.has_shape_of(form)) return {};
    longest = std::max(longest, piece.shape[0]);
  }
  form.shape[0] = longest;
  const int batch_axis = operands[1] == Py_True ? 0 : 1;
  if (form.count() == 0 || !form.insert_axis(batch_axis, std::ssize(pieces.all), 0)) return {};
  const std::optional<Outcome> outcome = call.expect(pieces.signature());
  if (!outcome) return {};
  call.is_costly = true;
  nb::object result = call.make(form, *outcome, false, true);
  if (!fill_with(operands[2], form)) return {};
  Strided row = form;
  row.remove_axis(batch_axis);
  for (std::int64_t at = 0; const Strided& piece : pieces.all) {
    row.shape[0] = piece.shape[0];
    row.data = form.data + at++ * form.strides[batch_axis];
    if (is_left) row.data += (longest - piece.shape[0]) * row.strides[0];
    copy_elements(piece, row);
  }
  return result;
}

}  // namespace ringloader::python::script
