#include "api/arrays.h"

#include <array>
#include <stdexcept>

namespace ringloader::detail {
namespace {

struct Type {
  const char* name;
  std::size_t size;
};

/// In the order of DType.
constexpr auto kTypes = std::to_array<Type>({{"bool", 1},
                                             {"uint8", 1},
                                             {"uint16", 2},
                                             {"uint32", 4},
                                             {"uint64", 8},
                                             {"int8", 1},
                                             {"int16", 2},
                                             {"int32", 4},
                                             {"int64", 8},
                                             {"float16", 2},
                                             {"bfloat16", 2},
                                             {"float32", 4},
                                             {"float64", 8},
                                             {"complex64", 8},
                                             {"complex128", 16}});

}  // namespace

std::size_t size_of(DType dtype) { return kTypes.at(static_cast<std::size_t>(dtype)).size; }

std::string describe(DType dtype, std::span<const std::int64_t> shape) {
  std::string lengths;
  for (const std::int64_t length : shape) {
    lengths += (lengths.empty() ? "" : ", ") + std::to_string(length);
  }
  return kTypes.at(static_cast<std::size_t>(dtype)).name + (" [" + lengths + "]");
}

std::vector<Dimension> dimensions_of(const Array& array) {
  const auto refuse = [&](const char* why) {
    throw std::invalid_argument("an array of " + describe(array.dtype, array.shape) + why);
  };
  const bool is_dense = array.strides.empty();
  if (!is_dense && array.strides.size() != array.shape.size())
    refuse(" needs a stride for each axis");
  const auto element = static_cast<std::int64_t>(size_of(array.dtype));
  std::vector<Dimension> dimensions(array.shape.size());
  std::int64_t bytes = element;
  for (std::size_t axis = dimensions.size(); axis-- > 0;) {
    const std::int64_t length = array.shape[axis];
    dimensions[axis] = {length, is_dense ? bytes : array.strides[axis] * element};
    if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) refuse(" cannot exist");
  }
  if (array.data == nullptr && bytes > 0) refuse(" has no data");
  return dimensions;
}

Rows as_one_row(const Array& array) {
  std::vector<Dimension> dimensions = dimensions_of(array);
  dimensions.insert(dimensions.begin(), {1, 0});
  return {static_cast<const std::byte*>(array.data), dimensions, size_of(array.dtype)};
}

Array hand_over(Field field, DType dtype, std::vector<std::int64_t> shape) {
  field.hand_over();
  std::byte* data = field.data();
  return {data, dtype, std::move(shape), std::make_shared<Field>(std::move(field))};
}

}  // namespace ringloader::detail
