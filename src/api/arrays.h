// Between the public Array and the pipeline's rows and fields.
#pragma once

#include <string>

#include "pipeline/memory_batch.h"
#include "ringloader/array.h"

namespace ringloader::detail {

std::size_t size_of(DType dtype);

/// As "float32 [3, 224, 224]".
std::string describe(DType dtype, std::span<const std::int64_t> shape);

/// Throws std::invalid_argument if the array makes no sense.
std::vector<Dimension> dimensions_of(const Array& array);

/// The whole array as the only row.
Rows as_one_row(const Array& array);

/// Call once `field` is written.
Array hand_over(Field field, DType dtype, std::vector<std::int64_t> shape);

}  // namespace ringloader::detail
