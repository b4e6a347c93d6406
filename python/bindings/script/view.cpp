#include "view.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

#include "../capsule.h"

namespace ringloader::python::script {
namespace {

// How NumPy's objects begin, in versions 1 and 2. _compat/arrays.py checks what is read from them.
struct NumpyDtype {
  PyObject head;
  PyObject* scalar_type;
  char kind;
  char code;
  char byte_order;
};
struct NumpyArray {
  PyObject head;
  std::byte* data;
  int rank;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  PyObject* base;
  NumpyDtype* dtype;
  int flags;
};
constexpr int kAligned = 0x100;
constexpr int kWritable = 0x400;

constexpr std::array<ElementType, kDtypes> kElementTypes{{{6, 8},
                                                          {1, 8},
                                                          {0, 8},
                                                          {1, 16},
                                                          {0, 16},
                                                          {1, 32},
                                                          {0, 32},
                                                          {0, 64},
                                                          {2, 16},
                                                          {2, 32},
                                                          {2, 64}}};

/// Never destroyed, as Python may be gone by then.
Libraries* known = nullptr;

bool find_dtype(const void* scalar_type, Dtype& out) {
  for (int at = kDtypes; at-- > 0;) {
    if (known->scalars[at].ptr() != scalar_type) continue;
    out = static_cast<Dtype>(at);
    return true;
  }
  return false;
}

std::byte* value_of_scalar(PyObject* scalar) {
  return reinterpret_cast<std::byte*>(scalar) + sizeof(PyObject);
}

bool describe_array(const NumpyArray& array, Strided& out) {
  const bool is_native = array.dtype->byte_order == '=' || array.dtype->byte_order == '|' ||
                         array.dtype->byte_order == '<';
  if (array.rank > Strided::kMostAxes || !is_native || (array.flags & kAligned) == 0) return false;
  out.kind = Kind::array;
  out.data = array.data;
  out.rank = array.rank;
  out.is_writable = (array.flags & kWritable) != 0;
  std::copy_n(array.shape, array.rank, out.shape.begin());
  std::copy_n(array.strides, array.rank, out.strides.begin());
  return find_dtype(array.dtype->scalar_type, out.dtype);
}

/// With an older torch, and where the exchange API may be silent about a lazy negation.
bool describe_by_python(nb::handle tensor, Strided& out) {
  const nb::object facts = known->describe_tensor(tensor);
  if (facts.is_none() || nb::len(nb::object(facts[2])) > Strided::kMostAxes) return false;
  out.data = std::bit_cast<std::byte*>(nb::cast<std::uintptr_t>(facts[0]));
  out.dtype = static_cast<Dtype>(nb::cast<int>(facts[1]));
  out.rank = static_cast<int>(nb::len(nb::object(facts[2])));
  for (int axis = 0; axis < out.rank; ++axis) {
    out.shape[axis] = nb::cast<std::int64_t>(facts[2][axis]);
    out.strides[axis] = nb::cast<std::int64_t>(facts[3][axis]) * size_of(out.dtype);
  }
  return true;
}

bool describe_tensor(PyObject* object, Strided& out) {
  out.kind = Kind::tensor;
  if (known->exchange == nullptr) return describe_by_python(object, out);
  static PyObject* const kRequiresGrad = PyUnicode_InternFromString("requires_grad");
  static PyObject* const kIsNeg = PyUnicode_InternFromString("is_neg");
  if (!checked(PyObject_GetAttr(object, kRequiresGrad)).is(Py_False)) return false;
  DLTensor tensor{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in next
  if (known->exchange->describe(object, &tensor) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto* type =
      std::ranges::find(kElementTypes, ElementType{tensor.dtype.code, tensor.dtype.bits});
  if (tensor.device.device_type != kDLCPU || tensor.data == nullptr ||
      tensor.ndim > Strided::kMostAxes || type == kElementTypes.end()) {
    return false;
  }
  out.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  out.dtype = static_cast<Dtype>(type - kElementTypes.begin());
  out.rank = tensor.ndim;
  for (int axis = 0; axis < out.rank; ++axis) {
    out.shape[axis] = tensor.shape[axis];
    out.strides[axis] = tensor.strides[axis] * size_of(out.dtype);
  }
  // A lazily negated tensor is the imaginary part of another.
  const bool may_be_negated = is_float(out.dtype) && (out.count() == 1 || !out.is_contiguous());
  return !may_be_negated ||
         checked(PyObject_CallMethodObjArgs(object, kIsNeg, nullptr)).is(Py_False);
}

bool describe_number(PyObject* object, Strided& out) {
  out.kind = Kind::number;
  out.data = reinterpret_cast<std::byte*>(&out.number);
  if (PyFloat_CheckExact(object)) {
    out.dtype = Dtype::f64;
    out.number = std::bit_cast<std::int64_t>(PyFloat_AsDouble(object));
    return true;
  }
  int overflow = 0;
  out.dtype = PyBool_Check(object) ? Dtype::boolean : Dtype::i64;
  out.number = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
}

void destroy(PyObject* object) {
  reinterpret_cast<View*>(object)->~View();
  PyObject_Free(object);
  Py_DECREF(reinterpret_cast<PyObject*>(detail::view_type));
}

View& allocate(const Strided& array) {
  void* memory = PyObject_Malloc(sizeof(View));
  if (memory == nullptr) throw std::bad_alloc();
  View* view = new (memory) View{{}, array, {}, {}, {}};
  PyObject_Init(&view->head, detail::view_type);
  return *view;
}

nb::tuple tuple_of(const Strided::Lengths& lengths, int count) {
  nb::list items;
  for (int at = 0; at < count; ++at) items.append(lengths[at]);
  return nb::tuple(items);
}

}  // namespace

PyTypeObject* detail::view_type = nullptr;

const Libraries& libraries() { return *known; }

void set_libraries(nb::handle given) {
  if (detail::view_type == nullptr) {
    std::array<PyType_Slot, 2> slots{{{Py_tp_dealloc, reinterpret_cast<void*>(destroy)}, {}}};
    PyType_Spec spec{"ringloader._core.View", sizeof(View), 0,
                     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
    detail::view_type =
        reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
    known = new Libraries();
  }
  *known = {given.attr("ndarray"),
            given.attr("memmap"),
            given.attr("tensor"),
            given.attr("size"),
            given.attr("from_capsule"),
            given.attr("describe_tensor"),
            given.attr("make_real"),
            {},
            exchange_api(given.attr("exchange"))};
  for (int at = 0; at < kDtypes; ++at) known->scalars[at] = given.attr("scalars")[at];
}

bool describe(PyObject* object, Strided& out) {
  if (const View* view = as_view(object)) {
    out = view->array;
    return true;
  }
  out.rank = 0;
  out.is_writable = true;
  out.is_loose = false;
  if (PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object)) {
    return describe_number(object, out);
  }
  const void* const type = Py_TYPE(object);
  if (type == known->ndarray.ptr() || type == known->memmap.ptr()) {
    return describe_array(*reinterpret_cast<NumpyArray*>(object), out);
  }
  if (type == known->tensor.ptr()) return describe_tensor(object, out);
  out.kind = Kind::scalar;
  out.data = value_of_scalar(object);
  return find_dtype(type, out.dtype);
}

nb::object view_into(PyObject* parent, const Strided& part) {
  View& view = allocate(part);
  if (const View* whole = as_view(parent)) {
    view.memory = whole->memory;
    view.owner = whole->owner;
  } else {
    view.owner = nb::borrow(parent);
  }
  return nb::steal(&view.head);
}

nb::object new_view(Strided& form, Ring* ring) {
  std::size_t bytes = size_of(form.dtype);
  for (int axis = 0; axis < form.rank; ++axis) {
    if (__builtin_mul_overflow(bytes, form.shape[axis], &bytes)) throw std::bad_alloc();
  }
  Field memory = ring != nullptr ? Field(bytes, *ring) : Field(bytes);
  memory.hand_over();
  form.data = memory.data();
  form.is_writable = true;
  form.set_dense_strides();
  View& view = allocate(form);
  view.memory = std::move(memory);
  return nb::steal(&view.head);
}

nb::object element_of(const Strided& array, Kind kind) {
  const nb::handle type = known->scalars[static_cast<int>(array.dtype)];
  if (array.dtype == Dtype::boolean) {
    const nb::bool_ value(*array.data != std::byte{0});
    return kind == Kind::number ? nb::object(value) : type(value);
  }
  if (kind == Kind::number) {
    std::int64_t bits = 0;
    Strided wide = array;
    wide.dtype = is_float(array.dtype) ? Dtype::f64 : Dtype::i64;
    wide.data = reinterpret_cast<std::byte*>(&bits);
    if (!copy_elements(array, wide)) return {};
    return checked(is_float(array.dtype) ? PyFloat_FromDouble(std::bit_cast<double>(bits))
                                         : PyLong_FromLongLong(bits));
  }
  nb::object scalar = checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
  std::memcpy(value_of_scalar(scalar.ptr()), array.data, size_of(array.dtype));
  return scalar;
}

nb::object make_real(const View& view) {
  const Strided& array = view.array;
  nb::object owner = view.owner;
  if (view.memory && array.kind == Kind::tensor && array.data == view.memory->data() &&
      array.is_dense() && array.count() > 0) {
    return known->from_capsule(to_dlpack(*view.memory, std::span(array.shape).first(array.rank),
                                         kElementTypes[static_cast<int>(array.dtype)]));
  }
  if (view.memory) {
    owner = nb::capsule(new Field(*view.memory),
                        [](void* field) noexcept { delete static_cast<Field*>(field); });
  }
  return known->make_real(array.kind == Kind::tensor, owner,
                          reinterpret_cast<std::uintptr_t>(array.data),
                          static_cast<int>(array.dtype), tuple_of(array.shape, array.rank),
                          tuple_of(array.strides, array.rank), array.is_writable);
}

std::optional<std::int64_t> integer_of(PyObject* object) {
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const std::int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow == 0 ? std::optional(value) : std::nullopt;
  }
  Strided given;
  if (!describe(object, given) || !is_integer(given.dtype) || given.rank != 0) return std::nullopt;
  if (given.kind == Kind::array || (given.kind == Kind::tensor && given.dtype < Dtype::i32)) {
    return std::nullopt;  // As a subscript, these pick otherwise than an int does.
  }
  std::int64_t value = 0;
  Strided wide;
  wide.dtype = Dtype::i64;
  wide.data = reinterpret_cast<std::byte*>(&value);
  copy_elements(given, wide);
  return value;
}

}  // namespace ringloader::python::script
