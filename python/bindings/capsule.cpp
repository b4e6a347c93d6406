#include "capsule.h"

#include <boost/container/small_vector.hpp>
#include <memory>

namespace ringloader::python {
namespace {

constexpr const char* kUnused = "dltensor";  // The consumer renames the capsule as it takes over.

struct Export {
  explicit Export(Field memory) : field(std::move(memory)) {}

  DLManagedTensor managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below
  Field field;
  boost::container::small_vector<std::int64_t, 8> shape_and_strides;
};

}  // namespace

nb::object to_dlpack(Field field, std::span<const std::int64_t> shape, ElementType type) {
  auto owner = std::make_unique<Export>(std::move(field));
  const std::size_t rank = shape.size();
  owner->shape_and_strides.resize(2 * rank);
  std::int64_t stride = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    owner->shape_and_strides[axis] = shape[axis];
    owner->shape_and_strides[rank + axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  DLTensor& tensor = owner->managed.dl_tensor;
  tensor.data = owner->field.data();
  tensor.device = {.device_type = kDLCPU, .device_id = 0};
  tensor.ndim = static_cast<std::int32_t>(rank);
  tensor.dtype = {.code = type.first, .bits = type.second, .lanes = 1};
  tensor.shape = owner->shape_and_strides.data();
  tensor.strides = tensor.shape + rank;
  owner->managed.manager_ctx = owner.get();
  owner->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
  };

  PyObject* capsule = PyCapsule_New(&owner->managed, kUnused, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kUnused) == 0) return;
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, kUnused));
    managed->deleter(managed);
  });
  if (capsule == nullptr) throw nb::python_error();
  [[maybe_unused]] const Export* owned_by_capsule = owner.release();
  return nb::steal(capsule);
}

}  // namespace ringloader::python
