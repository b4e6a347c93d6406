// Turns tensors into the core's arrays and back, without a copy.
#pragma once

#include <torch/data/example.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <tuple>

#include "ringloader/array.h"

namespace ringloader::detail {

/// In the order of DType.
inline constexpr std::array kScalarTypes{
    at::kBool,     at::kByte,  at::kUInt16, at::kUInt32,       at::kUInt64,
    at::kChar,     at::kShort, at::kInt,    at::kLong,         at::kHalf,
    at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};

inline Array to_array(const at::Tensor& given) {
  if (!given.defined()) throw std::invalid_argument("a tensor is undefined");
  const auto* type = std::ranges::find(kScalarTypes, given.scalar_type());
  if (!given.is_cpu() || given.layout() != at::kStrided || given.is_nested() ||
      type == kScalarTypes.end()) {
    throw std::invalid_argument("expected a dense tensor of plain numbers on the CPU, but got a " +
                                given.toString());
  }
  const at::Tensor tensor = given.is_conj() || given.is_neg() ? given.clone() : given;
  // The storage, as `set_` would take that from the tensor.
  return {.data = tensor.data_ptr(),
          .dtype = static_cast<DType>(type - kScalarTypes.begin()),
          .shape = tensor.sizes().vec(),
          .owner = std::make_shared<at::Storage>(tensor.storage()),
          .strides = tensor.is_contiguous() ? std::vector<std::int64_t>() : tensor.strides().vec()};
}

/// The lease goes to the storage, so views hold it too.
inline at::Tensor to_tensor(Array array) {
  using Owner = std::shared_ptr<const void>;
  const auto options = at::TensorOptions(kScalarTypes.at(static_cast<std::size_t>(array.dtype)));
  return at::for_blob(array.data, array.shape)
      .strides(array.strides.empty() ? at::OptionalIntArrayRef()
                                     : at::OptionalIntArrayRef(array.strides))
      .context(new Owner(std::move(array.owner)),
               [](void* own) { delete static_cast<Owner*>(own); })
      .options(options)
      .target_device(at::kCPU)
      .make_tensor();
}

/// Appends a sample's fields: tensors, numbers, and Examples, tuples and vectors of those.
template <typename Value>
void append_fields(const Value& value, Arrays& fields) {
  if constexpr (std::is_base_of_v<at::Tensor, Value>) {
    fields.push_back(to_array(value));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    using Element = std::conditional_t<std::is_integral_v<Value> && !std::is_same_v<Value, bool>,
                                       std::int64_t, Value>;
    const auto number = std::make_shared<Element>(static_cast<Element>(value));
    const auto* type = std::ranges::find(kScalarTypes, c10::CppTypeToScalarType<Element>::value);
    fields.push_back({number.get(), static_cast<DType>(type - kScalarTypes.begin()), {}, number});
  } else if constexpr (requires { typename Value::TargetType; }) {
    append_fields(value.data, fields);
    if constexpr (!std::is_void_v<typename Value::TargetType>) append_fields(value.target, fields);
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](const auto&... parts) { (append_fields(parts, fields), ...); }, value);
  } else {
    static_assert(std::is_same_v<Value, std::vector<at::Tensor>>,
                  "a sample is made of tensors and numbers, in an Example, a tuple or a vector");
    for (const at::Tensor& tensor : value) fields.push_back(to_array(tensor));
  }
}

template <typename Value>
Arrays to_arrays(const Value& value) {
  Arrays fields;
  append_fields(value, fields);
  return fields;
}

}  // namespace ringloader::detail
