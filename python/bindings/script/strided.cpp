#include "strided.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

namespace ringloader::python::script {
namespace {

constexpr std::int64_t kLargestExact = std::int64_t{1} << 53;

struct Row {
  const std::byte* from;
  std::byte* to;
  std::int64_t count;
  std::int64_t from_step;
  std::int64_t to_step;
};

bool for_each_row(const Strided& from, const Strided& to, bool (*visit)(const Row&)) {
  const std::int64_t count = to.count();
  if (count == 0) return true;
  if (from.is_contiguous() && to.is_contiguous()) {
    return visit({from.data, to.data, count, size_of(from.dtype), size_of(to.dtype)});
  }
  constexpr std::int64_t kShortestRow = 16;
  int inner = to.rank - 1;
  for (int axis = inner - 1; axis >= 0 && to.shape[inner] < kShortestRow; --axis) {
    if (to.shape[axis] > to.shape[inner]) inner = axis;
  }
  Row row{from.data, to.data, to.shape[inner], from.strides[inner], to.strides[inner]};
  Strided::Lengths place{};
  for (std::int64_t rows = count / row.count; rows > 0; --rows) {
    if (!visit(row)) return false;
    for (int axis = to.rank - 1; axis >= 0; --axis) {
      if (axis == inner) continue;
      const std::int64_t move = ++place[axis] < to.shape[axis] ? 1 : 1 - to.shape[axis];
      row.from += move * from.strides[axis];
      row.to += move * to.strides[axis];
      if (move == 1) break;
      place[axis] = 0;
    }
  }
  return true;
}

template <typename From, typename To>
bool convert_row(const Row& row) {
  int overflows = 0;
  const auto convert = [&](std::int64_t from_step, std::int64_t to_step) {
    const std::byte* const from = row.from;
    std::byte* const to = row.to;
    for (std::int64_t at = 0, count = row.count; at < count; ++at) {
      From value;
      std::memcpy(&value, from + at * from_step, sizeof value);
      const auto result = static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
      if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
        overflows |= static_cast<int>(std::abs(result) > std::numeric_limits<float>::max());
      }
      std::memcpy(to + at * to_step, &result, sizeof result);
    }
  };
  if (row.from_step != sizeof(From) || row.to_step != sizeof(To)) {
    convert(row.from_step, row.to_step);
  } else if constexpr (std::is_same_v<From, To>) {
    std::memcpy(row.to, row.from, row.count * sizeof(To));
  } else {
    convert(sizeof(From), sizeof(To));
  }
  return overflows == 0;
}

/// Calls `visit` with a value of the C++ type. False for float16, which has none.
bool with_type(Dtype dtype, auto visit) {
  switch (dtype) {
    case Dtype::boolean:
    case Dtype::u8:
      return visit(std::uint8_t{});
    case Dtype::i8:
      return visit(std::int8_t{});
    case Dtype::u16:
      return visit(std::uint16_t{});
    case Dtype::i16:
      return visit(std::int16_t{});
    case Dtype::u32:
      return visit(std::uint32_t{});
    case Dtype::i32:
      return visit(std::int32_t{});
    case Dtype::i64:
      return visit(std::int64_t{});
    case Dtype::f32:
      return visit(float{});
    case Dtype::f64:
      return visit(double{});
    default:
      return false;
  }
}

template <typename To>
bool convert_to(const Strided& from, const Strided& to) {
  return with_type(from.dtype, [&]<typename From>(From) {
    return for_each_row(from, to, convert_row<From, To>);
  });
}

template <typename T>
Strided dense_over(T* values, Strided like) {
  like.data = reinterpret_cast<std::byte*>(values);
  like.dtype = std::is_same_v<T, double> ? Dtype::f64 : Dtype::i64;
  like.kind = Kind::array;
  like.set_dense_strides();
  return like;
}

template <typename T>
bool append_to(std::vector<T>& values, const Strided& from) {
  const std::size_t start = values.size();
  values.resize(start + from.count());
  return convert_to<T>(from, dense_over(values.data() + start, from));
}

}  // namespace

std::int64_t Strided::count() const {
  std::int64_t total = 1;
  for (int axis = 0; axis < rank; ++axis) total *= shape[axis];
  return total;
}

bool Strided::has_shape_of(const Strided& other) const {
  if (rank != other.rank) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] != other.shape[axis]) return false;
  }
  return true;
}

bool Strided::is_contiguous() const {
  std::int64_t expected = size_of(dtype);
  for (int axis = rank; axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool Strided::is_dense() const {
  std::int64_t expected = size_of(dtype);
  for (int axis = rank; axis-- > 0; expected *= std::max<std::int64_t>(shape[axis], 1)) {
    if (strides[axis] != expected) return false;
  }
  return !is_loose;
}

bool Strided::is_row_major() const {
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t next = axis + 1 < rank ? strides[axis + 1] : 0;
    if (shape[axis] < 2 || strides[axis] <= next) return is_dense();
  }
  return !is_loose;
}

void Strided::set_dense_strides() {
  std::int64_t stride = size_of(dtype);
  for (int axis = rank; axis-- > 0; stride *= std::max<std::int64_t>(shape[axis], 1)) {
    strides[axis] = stride;
  }
}

bool Strided::insert_axis(int axis, std::int64_t length, std::int64_t stride) {
  if (rank == kMostAxes) return false;
  for (int at = rank++; at > axis; --at) {
    shape[at] = shape[at - 1];
    strides[at] = strides[at - 1];
  }
  shape[axis] = length;
  strides[axis] = stride;
  return true;
}

void Strided::remove_axis(int axis) {
  for (--rank; axis < rank; ++axis) {
    shape[axis] = shape[axis + 1];
    strides[axis] = strides[axis + 1];
  }
}

bool Strided::broadcast_to(const Strided& other) {
  if (rank > other.rank) return false;
  while (rank < other.rank) insert_axis(0, 1, 0);
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] == other.shape[axis]) continue;
    if (std::exchange(shape[axis], other.shape[axis]) != 1) return false;
    strides[axis] = 0;
  }
  return true;
}

bool copy_elements(const Strided& from, const Strided& to) {
  if (from.dtype == to.dtype) {
    switch (size_of(to.dtype)) {
      case 1:
        return for_each_row(from, to, convert_row<std::uint8_t, std::uint8_t>);
      case 2:
        return for_each_row(from, to, convert_row<std::uint16_t, std::uint16_t>);
      case 4:
        return for_each_row(from, to, convert_row<std::uint32_t, std::uint32_t>);
      default:
        return for_each_row(from, to, convert_row<std::int64_t, std::int64_t>);
    }
  }
  if (from.kind != Kind::number) {  // The libraries take Python's integers by way of a double.
    if (to.dtype == Dtype::f32) return convert_to<float>(from, to);
    if (to.dtype == Dtype::f64) return convert_to<double>(from, to);
  }
  if (to.dtype == Dtype::i64 && !is_float(from.dtype)) return convert_to<std::int64_t>(from, to);
  thread_local Numbers numbers;
  numbers.clear();
  return numbers.append(from) && numbers.store(to);
}

void Numbers::clear() {
  constexpr std::size_t kMostKept = 1 << 17;
  if (integers.capacity() + floats.capacity() > kMostKept) *this = {};
  are_floats = false;
  integers.clear();
  floats.clear();
}

bool Numbers::append(const Strided& from) {
  if (is_float(from.dtype)) return make_floats() && append_to(floats, from);
  return append_to(integers, from) && (!are_floats || make_floats());
}

bool Numbers::append_as_float(std::int64_t value) {
  floats.push_back(static_cast<double>(value));
  return -kLargestExact <= value && value <= kLargestExact;
}

bool Numbers::make_floats() {
  are_floats = true;
  const bool are_exact =
      std::ranges::all_of(integers, [this](std::int64_t each) { return append_as_float(each); });
  integers.clear();
  return are_exact;
}

bool Numbers::round_to(Dtype dtype) {
  if (is_float(dtype)) {
    if (dtype == Dtype::f16 || !make_floats()) return false;
    if (dtype == Dtype::f64) return true;
    bool fit = true;
    for (double& value : floats) {
      fit &= !(std::abs(value) > std::numeric_limits<float>::max());
      value = fit ? static_cast<float>(value) : 0;
    }
    return fit;
  }
  for (const double value : floats) {
    if (!(std::abs(value) <= kLargestExact) || (value < 0 && value > -1)) return false;
    integers.push_back(dtype == Dtype::boolean ? value != 0 : static_cast<std::int64_t>(value));
  }
  are_floats = false;
  floats.clear();
  if (dtype == Dtype::boolean) {
    for (std::int64_t& value : integers) value = value != 0;
  }
  return dtype == Dtype::i64 || with_type(dtype, [this]<typename T>(T) {
           if constexpr (std::is_integral_v<T>) {
             return std::ranges::all_of(integers, std::in_range<T, std::int64_t>);
           }
           return false;
         });
}

bool Numbers::store(const Strided& to) {
  if (!round_to(to.dtype)) return false;
  if (are_floats) return copy_elements(dense_over(floats.data(), to), to);
  return with_type(to.dtype, [&]<typename To>(To) {
    return for_each_row(dense_over(integers.data(), to), to, convert_row<std::int64_t, To>);
  });
}

}  // namespace ringloader::python::script
