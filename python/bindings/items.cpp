// The tensors and arrays that a list holds, one for each sample.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <boost/container/static_vector.hpp>
#include <cstring>
#include <optional>

#include "bindings.h"
#include "borrowed.h"
#include "capsule.h"
#include "exchange.h"

namespace ringloader::python {
namespace {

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
  DLTensor tensor{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in next
  if (api == nullptr || api->describe(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const bool readable =
      tensor.device.device_type == kDLCPU && tensor.data != nullptr && tensor.dtype.bits % 8 == 0;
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

/// What the arrays of a list were like at one moment: where, in what form, and perhaps with what
/// bytes.
class ItemRecord {
 public:
  /// The bytes are kept of the first `with_bytes` of them.
  ItemRecord(const nb::list& items, std::size_t with_bytes, nb::handle capsule)
      : api_(exchange_api(capsule)), with_bytes_(with_bytes) {
    is_whole_ = visit(items, [this](const void* data, std::size_t size) {
      const auto* const first = static_cast<const std::byte*>(data);
      record_.insert(record_.end(), first, first + size);
      return true;
    });
    record_.shrink_to_fit();
  }

  /// False also where it cannot tell.
  [[nodiscard]] bool matches(const nb::list& items) const {
    std::size_t at = 0;
    const auto same = [&](const void* data, std::size_t size) {
      return size <= record_.size() - at &&
             std::memcmp(record_.data() + std::exchange(at, at + size), data, size) == 0;
    };
    return is_whole_ && visit(items, same) && at == record_.size();
  }

 private:
  bool visit(const nb::list& items, const auto& take) const {
    std::size_t count = 0;
    for (const nb::handle object : items) {
      const std::optional<Item> item = describe(object, api_);
      if (!item) return false;
      const std::array head{std::bit_cast<std::int64_t>(item->data), item->element_size,
                            std::int64_t{item->type_code}, std::int64_t(item->dimensions.size())};
      if (!take(head.data(), sizeof head) ||
          !take(item->dimensions.data(), item->dimensions.size() * sizeof(Dimension))) {
        return false;
      }
      if (count++ < with_bytes_ && !(item->has_no_gaps() && take(item->data, item->bytes()))) {
        return false;
      }
    }
    return true;
  }

  const ExchangeApi* api_;
  std::size_t with_bytes_;
  std::vector<std::byte> record_;
  bool is_whole_ = false;
};

}  // namespace

void bind_items(nb::module_& module) {
  using namespace nb::literals;
  module.def("stack", stack, "ring"_a, "items"_a, "shape"_a, "type"_a, "exchange_api"_a.none());
  nb::class_<ItemRecord>(module, "ItemRecord")
      .def(nb::init<const nb::list&, std::size_t, nb::handle>(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("matches", &ItemRecord::matches);
}

}  // namespace ringloader::python
