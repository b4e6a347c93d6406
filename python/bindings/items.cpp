// The tensors and arrays that a list holds, one for each sample.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <cstring>
#include <optional>

#include "bindings.h"
#include "borrowed.h"
#include "dlpack.h"

namespace ringloader::python {
namespace {

/// DLPackExchangeAPI of DLPack 1.3. It describes a tensor without allocating anything.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* older_api;
  std::array<void*, 3> unused;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
};

/// Null if `capsule` is None, as with an older torch.
const ExchangeApi* exchange_api(nb::handle capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->major_version == 1 && api->describe != nullptr ? api : nullptr;
}

constexpr int kMostDimensions = 8;

/// Valid until Python code runs.
struct Item {
  const std::byte* data = nullptr;
  std::int64_t element_size = 0;
  bool is_tensor = false;
  int type_code = 0;
  boost::container::static_vector<Dimension, kMostDimensions> dimensions;

  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = element_size;
    for (const Dimension dimension : dimensions) total *= dimension.length;
    return total;
  }

  /// Whether its elements fill `bytes()` from `data` on, in any order.
  [[nodiscard]] bool has_no_gaps() const {
    std::int64_t reach = element_size;
    for (const auto [length, stride] : dimensions) {
      if (length > 1 && stride <= 0) return false;
      reach += (length - 1) * stride;
    }
    return reach == bytes();
  }

  /// With four dimensions or more, torch tells channels-last by the strides of all of them.
  [[nodiscard]] bool is_contiguous(std::span<const std::int64_t> shape) const {
    std::int64_t expected = element_size;
    if (shape.size() != dimensions.size()) return false;
    for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
      const auto [length, stride] = dimensions[axis];
      const bool matters = length != 1 || shape.size() >= 4 || stride < 0;
      if (length != shape[axis] || (matters && stride != expected)) return false;
    }
    return true;
  }
};

std::optional<Item> describe_array(nb::handle array) {
  Item item;
  try {
    const Borrowed memory(array, PyBUF_RECORDS_RO);
    const Py_buffer& view = memory.view();
    if (view.ndim > kMostDimensions || std::strlen(view.format) > 2) return std::nullopt;
    item = {static_cast<const std::byte*>(view.buf), view.itemsize, false, view.format[0], {}};
    for (int axis = 0; axis < view.ndim; ++axis) {
      item.dimensions.push_back({view.shape[axis], view.strides[axis]});
    }
  } catch (const nb::python_error&) {
    return std::nullopt;
  }
  return item;
}

/// `object` is a NumPy array or a tensor.
std::optional<Item> describe(nb::handle object, const ExchangeApi* api) {
  if (PyObject_CheckBuffer(object.ptr()) != 0) return describe_array(object);
  nb::dlpack::dltensor tensor;
  if (api == nullptr || api->describe(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const bool readable = tensor.device.device_type == nb::device::cpu::value &&
                        tensor.data != nullptr && tensor.dtype.bits % 8 == 0;
  if (!readable || tensor.ndim > kMostDimensions) return std::nullopt;
  Item item{static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
            tensor.dtype.bits / 8,
            true,
            tensor.dtype.code,
            {}};
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    item.dimensions.push_back({tensor.shape[axis], tensor.strides[axis] * item.element_size});
  }
  return item;
}

/// None unless each item is contiguous and has this shape and type. Of arrays, the caller
/// has checked the types.
nb::object stack(const SharedRing& ring, const nb::list& items, std::vector<std::int64_t> shape,
                 ElementType type, nb::handle capsule) {
  const ExchangeApi* api = exchange_api(capsule);
  std::vector<const std::byte*> starts;
  std::size_t bytes = 0;
  for (const nb::handle object : items) {
    const std::optional<Item> item = describe(object, api);
    if (!item || 8 * item->element_size != type.second || !item->is_contiguous(shape) ||
        (item->is_tensor && item->type_code != type.first)) {
      return nb::none();
    }
    __builtin_prefetch(item->data);
    starts.push_back(item->data);
    bytes = item->bytes();
  }
  const Field field(starts.size() * bytes, *ring.ring);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    std::memcpy(field.data() + i * bytes, starts[i], bytes);
  }
  field.hand_over();
  shape.insert(shape.begin(), static_cast<std::int64_t>(starts.size()));
  return to_dlpack(field, shape, type);
}

bool same_item(const Item& left, const Item& right) {
  const auto same = [](Dimension a, Dimension b) {
    return a.length == b.length && (a.length == 1 || a.stride == b.stride);
  };
  return left.type_code == right.type_code && left.element_size == right.element_size &&
         std::ranges::equal(left.dimensions, right.dimensions, same) && left.has_no_gaps() &&
         std::memcmp(left.data, right.data, left.bytes()) == 0;
}

/// False also where it cannot tell.
bool same_items(const nb::list& first, const nb::list& second, nb::handle capsule) {
  const ExchangeApi* api = exchange_api(capsule);
  if (first.size() != second.size()) return false;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const std::optional<Item> left = describe(first[i], api);
    const std::optional<Item> right = describe(second[i], api);
    if (!left || !right || !same_item(*left, *right)) return false;
  }
  return true;
}

}  // namespace

void bind_items(nb::module_& module) {
  using namespace nb::literals;
  module.def("stack", stack, "ring"_a, "items"_a, "shape"_a, "type"_a, "exchange_api"_a.none());
  module.def("same_items", same_items, "first"_a, "second"_a, "exchange_api"_a.none());
}

}  // namespace ringloader::python
