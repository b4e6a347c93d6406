// The native forms of a script's library calls. Each returns null to leave the call to the library,
// and does so for whatever is unusual, so that errors and warnings are the library's own.
#pragma once

#include <span>
#include <vector>

#include "view.h"

namespace ringloader::python::script {

using Operands = std::span<PyObject* const>;

/// What the library has returned for operands of one form, and the native form has reproduced.
struct Outcome {
  std::uint64_t signature = 0;
  bool is_usable = false;
  Kind kind = Kind::array;
  Dtype dtype = Dtype::f32;
  bool is_writable = true;
  bool is_view = false;  ///< Of the first operand.
};

/// All that the type of a result can depend on. No rule of type promotion is written down here.
class Signature {
 public:
  Signature& add(std::uint64_t fact) {
    value = (value ^ fact) * 0x9E3779B97F4A7C15 + 1;
    value ^= value >> 31;
    return *this;
  }
  Signature& add(const Strided& array) {
    return add(static_cast<std::uint64_t>(array.kind) |
               static_cast<std::uint64_t>(array.dtype) << 4 |
               static_cast<std::uint64_t>(array.rank) << 8);
  }
  std::uint64_t value = 0;
};

/// One step, as it is being taken.
class Call {
 public:
  /// Empty until the library has been asked about such operands.
  std::optional<Outcome> expect(const Signature& signature);

  /// A new array. Null if `is_loose`, and the script has to get each stride right.
  [[nodiscard]] nb::object make(Strided& form, const Outcome& outcome, bool is_loose,
                                bool may_be_a_batch = false) const;

  int variant = 0;  ///< Tells operations apart that share a function.
  Ring* ring = nullptr;
  bool is_strict = false;
  const std::vector<Outcome>* outcomes = nullptr;
  std::optional<std::uint64_t> unknown;  ///< The signature that `expect` has not found.
  bool is_costly = false;                ///< The library would take far longer than one call.
};

using Operation = nb::object (*)(Call&, Operands);

// indexing.cpp
nb::object index(Call&, Operands container_key);
nb::object index_by_int(Call&, Operands container_key);
nb::object within(Call&, Operands place_count);
nb::object unpack(Call&, Operands sequence_count);
nb::object assign(Call&, Operands array_key_value);
nb::object make_slice(Call&, Operands bounds);
nb::object length(Call&, Operands sized);
nb::object shape(Call&, Operands array);
nb::object size(Call&, Operands tensor_axis);

// shapes.cpp
nb::object read_only(Call&, Operands array);
nb::object reshape(Call&, Operands array_lengths);
nb::object unsqueeze(Call&, Operands array_axis);
nb::object squeeze(Call&, Operands array_axis);
nb::object permute(Call&, Operands array_axes);

// elements.cpp
nb::object convert(Call&, Operands value);
nb::object to_list(Call&, Operands array);
nb::object full(Call&, Operands value_lengths);
nb::object full_like(Call&, Operands array_value);
enum class Arithmetic : std::uint8_t {
  add,
  sub,
  mul,
  truediv,
  floordiv,
  mod,
  eq,
  ne,
  lt,
  le,
  gt,
  ge
};
nb::object compute(Call&, Operands left_right);

// joining.cpp
nb::object concatenate(Call&, Operands arrays_axis);
nb::object stack(Call&, Operands arrays_axis);
nb::object pad(Call&, Operands array_before_after_value);
nb::object pad_sequence(Call&, Operands arrays_is_batch_first_value_side);

// tokens.cpp
nb::object pad_fields(Call&, Operands samples_main_fillers_length_multiple_is_left);

// draws.cpp
nb::object below(Call&, Operands generator_low_high_extra);

/// Whether the two may have a byte in common.
bool overlap(const Strided& one, const Strided& other);

/// Integers that are given one by one, or as one list or tuple. They become the shape of `out`.
bool read_lengths(Operands given, Strided& out);

/// Counted from the end if it is negative. Empty unless it is below `count`.
std::optional<int> axis_of(PyObject* given, int count);

constexpr std::uint64_t leaf_of(Kind kind, Dtype dtype) {
  return std::uint64_t{1} << (16 * static_cast<int>(kind) + static_cast<int>(dtype));
}
constexpr std::uint64_t leaves_of(Kind kind) { return 0xFFFF * leaf_of(kind, Dtype::boolean); }

/// Nested lists and tuples of numbers or arrays, as `torch.tensor` takes them.
struct Nested {
  bool read(PyObject* value);

  Strided form;
  Numbers* numbers = nullptr;
  std::uint64_t leaves = 0;  ///< A bit for each kind and dtype, as from `leaf_of`.
};

}  // namespace ringloader::python::script
