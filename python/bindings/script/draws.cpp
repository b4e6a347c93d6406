#include <bit>

#include "operations.h"

namespace ringloader::python::script {

/// `randrange(low, high + extra)` of Python's `random`, without its layers of Python.
nb::object below(Call& /*call*/, Operands operands) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 60;
  std::array<std::int64_t, 3> numbers{};
  for (std::size_t at = 0; at < numbers.size(); ++at) {
    const auto number =
        PyLong_CheckExact(operands[at + 1]) ? integer_of(operands[at + 1]) : std::nullopt;
    if (!number || *number > kLargest || *number < -kLargest) return {};
    numbers[at] = *number;
  }
  const auto [low, high, extra] = numbers;
  const std::int64_t count = high + extra - low;
  if (count < 1) return {};
  static PyObject* const kMethod = PyUnicode_InternFromString("getrandbits");
  const nb::int_ bits(std::bit_width(static_cast<std::uint64_t>(count)));
  std::array arguments{operands[0], bits.ptr()};
  while (true) {
    const auto drawn = nb::cast<std::int64_t>(
        checked(PyObject_VectorcallMethod(kMethod, arguments.data(), arguments.size(), nullptr)));
    if (drawn < count) return nb::int_(low + drawn);
  }
}

}  // namespace ringloader::python::script
