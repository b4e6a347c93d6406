#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "augment/transforms.h"
#include "bindings.h"
#include "borrowed.h"

namespace ringloader::python {
namespace {

using namespace nb::literals;
using Pair = std::array<int, 2>;

Size to_size(Pair size) { return checked_size(size[0], size[1]); }

void bind_stream(nb::module_& module) {
  nb::class_<UniformRule>(module, "UniformRule")
      .def(nb::init<bool, bool>(), "fused"_a, "half_open"_a);
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<std::uint64_t>(), "seed"_a)
      .def_static("from_torch_state",
                  [](const nb::bytes& state) { return Stream::from_torch_state(as_span(state)); })
      .def(
          "merged_into",
          [](const Stream& stream, const nb::bytes& state) {
            nb::bytearray merged(state.data(), state.size());
            stream.store_in_torch_state({static_cast<std::uint8_t*>(merged.data()), merged.size()});
            return merged;
          })
      .def("permute",
           [](Stream& stream, nb::handle array) {
             const Borrowed memory(array, PyBUF_CONTIG);
             stream.permute({static_cast<std::int64_t*>(memory.view().buf),
                             memory.view().len / sizeof(std::int64_t)});
           })
      .def("uniform", &Stream::uniform);
  module.attr("LONGEST_PERMUTATION") = Stream::kLongestPermutation;
}

void bind_options(nb::module_& module) {
  nb::enum_<Axis>(module, "Axis")
      .value("horizontal", Axis::horizontal)
      .value("vertical", Axis::vertical);
  nb::enum_<Filter>(module, "Filter")
      .value("nearest", Filter::nearest)
      .value("bilinear", Filter::bilinear)
      .value("bicubic", Filter::bicubic);
  nb::enum_<PassOrder>(module, "PassOrder")
      .value("never", PassOrder::never)
      .value("when_tall", PassOrder::when_tall)
      .value("when_cheaper", PassOrder::when_cheaper);
  nb::enum_<PadMode>(module, "PadMode")
      .value("constant", PadMode::constant)
      .value("edge", PadMode::edge)
      .value("reflect", PadMode::reflect)
      .value("symmetric", PadMode::symmetric);
  nb::class_<Resampling>(module, "Resampling").def(nb::init<Filter, PassOrder>());
}

void bind_transforms(nb::module_& module) {
  const nb::class_<Transform> opaque(module, "Transform");
  module.def("resize_to",
             [](Pair size, Resampling resampling) { return resize_to(to_size(size), resampling); });
  module.def("resize_shorter_side", resize_shorter_side, "shorter"_a.none(), "longest"_a.none(),
             "resampling"_a);
  module.def("center_crop", [](Pair size) { return center_crop(to_size(size)); });
  module.def("random_flip", random_flip);
  module.def(
      "random_crop",
      [](Pair size, std::array<int, 4> padding, PadMode mode, std::array<std::uint8_t, 3> fill,
         bool pad_if_needed, bool v2) {
        const PadStep pad{{padding[0], padding[1], padding[2], padding[3]},
                          mode,
                          make_pixel(fill[0], fill[1], fill[2])};
        return random_crop({to_size(size), pad, pad_if_needed, v2});
      },
      "size"_a, "padding"_a, "mode"_a, "fill"_a, "pad_if_needed"_a, "v2"_a);
  module.def("random_resized_crop", [](Pair size, std::array<float, 2> scale,
                                       std::array<double, 2> ratio, std::array<float, 2> log_ratio,
                                       Resampling resampling, UniformRule uniform) {
    return random_resized_crop({to_size(size), scale, ratio, log_ratio, resampling, uniform});
  });
  module.attr("LONGEST_SIDE") = kLongestSide;
}

void make_chain(SharedChain* self, std::vector<Transform> transforms, const nb::bytes& table,
                int channels, const std::vector<float>& means,
                const std::vector<float>& deviations) {
  const std::size_t element_size = channels > 0 ? table.size() / 256 / channels : 0;
  if ((channels != 1 && channels != 3) || !std::has_single_bit(element_size) || element_size > 8) {
    throw nb::value_error("the table needs 256 elements for each of 1 or 3 channels");
  }
  const auto entries = std::as_bytes(as_span(table));
  ValueTable values{channels, element_size, {entries.begin(), entries.end()}};
  values.find_formulas(means, deviations);
  new (self) SharedChain{std::make_shared<Chain>(Chain{std::move(transforms), std::move(values)})};
}

/// For the self-check: one image through the chain, on the calling thread.
nb::tuple apply_chain(const SharedChain& self, const nb::bytes& rgb, Pair size, Stream& stream) {
  const Chain& chain = *self.chain;
  const Size source = to_size(size);
  if (std::cmp_not_equal(rgb.size(), source.area() * 3)) throw nb::value_error("wrong byte count");
  Recipe recipe = chain.draw(source, {stream, {}});
  Scratch scratch;
  const View image = make_image(scratch.source, source);
  unpack(ByteImage::rgb(as_span(rgb).data(), source.width), image);
  const View result = recipe.render(image.part(recipe.trace()), scratch);
  Buffer out;
  write_tensor(result, chain.table, out.reset<std::byte>(chain.table.bytes_for(result.size)));
  return nb::make_tuple(nb::bytes(out.bytes().data(), out.bytes().size()), result.size.height,
                        result.size.width);
}

}  // namespace

void bind_augment(nb::module_& module) {
  bind_stream(module);
  bind_options(module);
  bind_transforms(module);
  nb::class_<SharedChain>(module, "Chain")
      .def("__init__", make_chain, "transforms"_a, "table"_a, "channels"_a,
           "means"_a = std::vector<float>(), "deviations"_a = std::vector<float>())
      .def_prop_ro("computes",
                   [](const SharedChain& self) { return !self.chain->table.formulas.empty(); })
      .def("apply", apply_chain);
}

}  // namespace ringloader::python
