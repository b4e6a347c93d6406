// Walks over a dataset's lists, tuples and dicts, which are too long to walk in Python. Only those
// exact types are entered, so no Python code runs unless it is passed in.
#include <algorithm>
#include <bit>
#include <boost/container/small_vector.hpp>
#include <cstring>
#include <ranges>
#include <vector>

#include "bindings.h"
#include "borrowed.h"

namespace ringloader::python {
namespace {

constexpr int kDeepest = 6;  // It also ends a cycle.

bool is_container(PyObject* object) { return is_sequence(object) || PyDict_CheckExact(object); }

/// A list's or a tuple's items, borrowed. The stable ABI has no pointer to them.
auto items_of(PyObject* sequence) {
  const bool is_list = PyList_CheckExact(sequence);
  const auto get = is_list ? PyList_GetItem : PyTuple_GetItem;
  return std::views::iota(Py_ssize_t{0}, Py_SIZE(sequence)) |
         std::views::transform([=](Py_ssize_t at) { return get(sequence, at); });
}

class Types {
 public:
  explicit Types(const nb::tuple& types) {
    std::ranges::copy(items_of(types.ptr()), std::back_inserter(types_));
  }
  [[nodiscard]] bool has_that_of(PyObject* object) const {
    return std::ranges::find(types_, reinterpret_cast<PyObject*>(Py_TYPE(object))) != types_.end();
  }

 private:
  boost::container::small_vector<PyObject*, 32> types_;
};

/// Visits the items of a sequence, or the keys and values of a dict.
template <typename Visit>
void for_each_part(PyObject* container, Visit visit) {
  if (is_sequence(container)) {
    std::ranges::for_each(items_of(container), visit);
    return;
  }
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &value) != 0;) {
    visit(key);
    visit(value);
  }
}

void mix(std::uint64_t& digest, std::uint64_t value) {
  digest = (digest ^ value) * 0x9E3779B97F4A7C15;
  digest ^= digest >> 29;
}

/// Touches no reference count, so that a forked child does not copy the list's pages.
void digest_identities(PyObject* object, int depth, std::uint64_t& digest) {
  mix(digest, reinterpret_cast<std::uintptr_t>(object));
  if (depth == kDeepest || !is_container(object)) return;
  for_each_part(object, [&](PyObject* part) { digest_identities(part, depth + 1, digest); });
  mix(digest, reinterpret_cast<std::uintptr_t>(Py_TYPE(object)));
}

struct Survey {
  Types scalar_types;
  Types array_types;
  PyObject* stranger = nullptr;
  nb::list arrays;

  void visit(PyObject* object, int depth) {
    if (stranger != nullptr || scalar_types.has_that_of(object)) return;
    if (array_types.has_that_of(object)) {
      arrays.append(nb::handle(object));
    } else if (depth == kDeepest || !is_container(object)) {
      stranger = reinterpret_cast<PyObject*>(Py_TYPE(object));
    } else {
      for_each_part(object, [&](PyObject* part) { visit(part, depth + 1); });
    }
  }
};

/// Shares whatever cannot change. Parts are replaced in a copy that nobody else can reach, as
/// `copy_array` lets other threads run.
nb::object deep_copy(nb::handle object, const Types& array_types, nb::handle copy_array,
                     int depth) {
  if (array_types.has_that_of(object.ptr())) return copy_array(object);
  if (depth == kDeepest || !is_container(object.ptr())) return nb::borrow(object);
  const auto copy_part = [&](nb::handle part) {
    return deep_copy(part, array_types, copy_array, depth + 1);
  };
  if (PyDict_CheckExact(object.ptr())) {
    nb::object copy = checked(PyDict_Copy(object.ptr()));
    for (const auto [key, value] : nb::borrow<nb::dict>(copy)) copy[key] = copy_part(value);
    return copy;
  }
  const bool is_tuple = PyTuple_CheckExact(object.ptr());
  const auto can_change = [&](PyObject* part) {
    return is_container(part) || array_types.has_that_of(part);
  };
  if (is_tuple && std::ranges::none_of(items_of(object.ptr()), can_change)) {
    return nb::borrow(object);
  }
  const nb::object copy = checked(PySequence_List(object.ptr()));
  for (Py_ssize_t at = 0; PyObject* item : items_of(copy.ptr())) {
    if (can_change(item)) PyList_SetItem(copy.ptr(), at, copy_part(item).release().ptr());
    ++at;
  }
  return is_tuple ? checked(PyList_AsTuple(copy.ptr())) : copy;
}

/// The items at `rows`, or all, as int64. None unless each is there and is an `int` that fits.
nb::object integers(nb::handle sequence, nb::handle rows) {
  if (!is_sequence(sequence.ptr())) return nb::none();
  const std::vector<std::int64_t> wanted =
      rows.is_none() ? std::vector<std::int64_t>() : to_indices(rows);
  const auto items = items_of(sequence.ptr());
  const std::size_t count = rows.is_none() ? items.size() : wanted.size();
  std::vector<std::int64_t> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t row = rows.is_none() ? i : static_cast<std::size_t>(wanted[i]);
    PyObject* const item = row < items.size() ? items[static_cast<Py_ssize_t>(row)] : nullptr;
    if (item == nullptr || !PyLong_CheckExact(item)) return nb::none();
    int overflow = 0;
    values[i] = PyLong_AsLongLongAndOverflow(item, &overflow);
    if (overflow != 0) return nb::none();
  }
  return nb::bytearray(values.data(), count * sizeof(std::int64_t));
}

/// The items at `rows` of a list or a tuple. None unless each is there.
nb::object pick(nb::handle sequence, nb::handle rows) {
  if (!is_sequence(sequence.ptr())) return nb::none();
  const std::vector<std::int64_t> wanted = to_indices(rows);
  nb::object picked = checked(PyList_New(std::ssize(wanted)));
  const auto items = items_of(sequence.ptr());
  // Shuffled items are in no CPU cache. Asking for all of them first lets the waits overlap.
  for (const std::int64_t row : wanted) {
    if (row < 0 || row >= std::ranges::ssize(items)) return nb::none();
    __builtin_prefetch(items[row], 1);
  }
  for (Py_ssize_t at = 0; at < std::ssize(wanted); ++at) {
    PyObject* const item = items[wanted[at]];
    PyList_SetItem(picked.ptr(), at, Py_NewRef(item));
    if (!PyTuple_CheckExact(item) || PyTuple_Size(item) == 0) continue;
    const auto* const path = reinterpret_cast<const char*>(PyTuple_GetItem(item, 0));
    __builtin_prefetch(path, 1);
    __builtin_prefetch(path + 64);
  }
  return picked;
}

}  // namespace

void bind_containers(nb::module_& module) {
  using namespace nb::literals;
  module.def("identity_digest", [](nb::handle container) {
    std::uint64_t digest = 0;
    digest_identities(container.ptr(), 0, digest);
    return digest;
  });
  module.def("survey",
             [](nb::handle container, const nb::tuple& scalar_types, const nb::tuple& array_types) {
               Survey survey{Types(scalar_types), Types(array_types), nullptr, {}};
               survey.visit(container.ptr(), 0);
               const nb::handle stranger = survey.stranger == nullptr ? Py_None : survey.stranger;
               return nb::make_tuple(stranger, survey.arrays);
             });
  module.def("deep_copy",
             [](nb::handle container, const nb::tuple& array_types, nb::handle copy_array) {
               return deep_copy(container, Types(array_types), copy_array, 0);
             });
  module.def("same_bytes", [](std::uintptr_t one, std::uintptr_t other, std::size_t size) {
    return std::memcmp(std::bit_cast<const void*>(one), std::bit_cast<const void*>(other), size) ==
           0;
  });
  module.def("bytes_at", [](std::uintptr_t address, std::size_t size) {
    return nb::bytes(std::bit_cast<const char*>(address), size);
  });
  // A mutable class's own dict, where `vars` gives a proxy. It must only be read.
  module.def("namespace_of", [](const nb::type_object& cls) {
    return checked(PyObject_GenericGetDict(cls.ptr(), nullptr));
  });
  module.def("pick", pick);
  module.def("integers", integers, "sequence"_a, "rows"_a = nb::none());
}

}  // namespace ringloader::python
