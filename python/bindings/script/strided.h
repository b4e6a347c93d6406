// Arrays as plain memory, and the loops that copy and convert their elements.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace ringloader::python::script {

/// Whose value it is: NumPy's array, torch's tensor, NumPy's number or Python's.
enum class Kind : std::uint8_t { array, tensor, scalar, number };

/// In the order of `DTYPES` in _compat/arrays.py.
enum class Dtype : std::uint8_t { boolean, u8, i8, u16, i16, u32, i32, i64, f16, f32, f64 };
constexpr int kDtypes = 11;

constexpr std::int64_t size_of(Dtype dtype) {
  return std::array{1, 1, 1, 2, 2, 4, 4, 8, 2, 4, 8}[static_cast<int>(dtype)];
}
constexpr bool is_float(Dtype dtype) { return dtype >= Dtype::f16; }
constexpr bool is_integer(Dtype dtype) { return dtype != Dtype::boolean && !is_float(dtype); }

struct Strided {
  static constexpr int kMostAxes = 5;
  using Lengths = std::array<std::int64_t, kMostAxes>;

  std::byte* data = nullptr;
  Kind kind = Kind::array;
  Dtype dtype = Dtype::f32;
  bool is_writable = true;
  /// The library would have made the same elements, but perhaps with other strides.
  bool is_loose = false;
  int rank = 0;
  Lengths shape{};
  Lengths strides{};        ///< In bytes.
  std::int64_t number = 0;  ///< The `data` of a Python number points here.

  [[nodiscard]] bool is_array() const { return kind <= Kind::tensor; }
  [[nodiscard]] std::int64_t count() const;
  [[nodiscard]] bool has_shape_of(const Strided& other) const;

  /// Row-major without gaps. Axes of length 1 may have any stride.
  [[nodiscard]] bool is_contiguous() const;

  /// With the very strides that `set_dense_strides` gives.
  [[nodiscard]] bool is_dense() const;

  /// Whether the libraries give dense strides to what they compute from it.
  [[nodiscard]] bool is_row_major() const;

  void set_dense_strides();

  /// False if there are too many.
  bool insert_axis(int axis, std::int64_t length, std::int64_t stride);
  void remove_axis(int axis);

  /// False if it does not fit that shape.
  bool broadcast_to(const Strided& other);
};

/// Both have one shape, and do not overlap. False where the libraries might raise, warn or differ,
/// as for a number that the dtype cannot hold. `to` may then be partly written.
bool copy_elements(const Strided& from, const Strided& to);

/// Numbers in row-major order, as integers while all of them are.
class Numbers {
 public:
  void clear();

  // Each returns false where `copy_elements` would.
  bool append(const Strided& from);
  bool append(std::int64_t value) {
    if (are_floats) return append_as_float(value);
    integers.push_back(value);
    return true;
  }
  bool append(double value) {
    if (!are_floats && !make_floats()) return false;
    floats.push_back(value);
    return true;
  }
  bool round_to(Dtype dtype);
  bool store(const Strided& to);

  bool are_floats = false;
  std::vector<std::int64_t> integers;
  std::vector<double> floats;

 private:
  bool append_as_float(std::int64_t value);
  bool make_floats();
};

}  // namespace ringloader::python::script
