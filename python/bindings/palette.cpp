#include "image/palette.h"

#include <nanobind/stl/array.h>

#include <cstring>

#include "bindings.h"
#include "borrowed.h"

namespace ringloader::python {
namespace {

using Layout = std::array<std::size_t, 3>;

template <typename T>
std::span<T> elements(const Borrowed& memory) {
  return {static_cast<T*>(memory.view().buf), memory.view().len / sizeof(T)};
}

nb::object pack(nb::handle words, const Layout& layout, nb::handle codes) {
  const Borrowed source(words, PyBUF_CONTIG_RO);
  const Borrowed target(codes, PyBUF_CONTIG);
  const auto palettes = [&] {
    const WithoutGil unlocked;
    return pack_words(elements<const std::uint32_t>(source), {layout[0], layout[1], layout[2]},
                      elements<std::uint8_t>(target));
  }();
  if (!palettes) return nb::none();
  return nb::bytes(palettes->data(), std::span(*palettes).size_bytes());
}

void unpack(nb::handle codes, const nb::bytes& bytes, const Layout& layout, nb::handle words) {
  const Borrowed source(codes, PyBUF_CONTIG_RO);
  const Borrowed target(words, PyBUF_CONTIG);
  std::vector<std::uint32_t> palettes(bytes.size() / sizeof(std::uint32_t));
  if (!palettes.empty())
    std::memcpy(palettes.data(), bytes.data(), std::span(palettes).size_bytes());
  const WithoutGil unlocked;
  unpack_words(elements<const std::uint8_t>(source), palettes, {layout[0], layout[1], layout[2]},
               elements<std::uint32_t>(target));
}

}  // namespace

void bind_palette(nb::module_& module) {
  module.def("pack_words", pack);
  module.def("unpack_words", unpack);
}

}  // namespace ringloader::python
