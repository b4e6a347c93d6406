#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <cstring>

#include "bindings.h"
#include "capsule.h"
#include "pipeline/sample.h"

namespace ringloader::python {
namespace {

using HeightAndWidth = std::optional<std::array<int, 2>>;

/// Keeps the image that it made last, to hand it out in either form.
struct Maker {
  explicit Maker(nb::object function)
      : torch_math(std::move(function)), maker(torch_math_of(torch_math)) {}

  nb::object torch_math;
  SampleMaker maker;
  std::optional<MadeSample> sample;

  [[nodiscard]] HeightAndWidth size() const {
    return sample ? HeightAndWidth({sample->image.size.height, sample->image.size.width})
                  : std::nullopt;
  }

  [[nodiscard]] const MadeSample& made() const {
    if (!sample) throw nb::value_error("no image has been made");
    return *sample;
  }

  HeightAndWidth from_file(const SharedChain& chain, Stream& stream, nb::handle path,
                           const DecoderLimits& limits, const SharedCache* cache) {
    const std::string name = encode_path(path);
    const ImageReader reader{limits, cache_of(cache)};
    const WithoutGil unlocked;
    sample.reset();
    sample = maker.from_file(*chain.chain, stream, name, reader);
    return size();
  }

  HeightAndWidth from_bytes(const SharedChain& chain, Stream& stream, const nb::bytes& file,
                            const DecoderLimits& limits, const SharedCache* cache) {
    const ImageReader reader{limits, cache_of(cache)};
    const Bytes bytes = as_span(file);
    const WithoutGil unlocked;
    sample.reset();
    sample = maker.from_bytes(*chain.chain, stream, bytes, reader);
    return size();
  }

  /// `crop` takes one of Pillow's boxes, and returns 1 or 4 bytes for each pixel in it.
  HeightAndWidth from_pixels(const SharedChain& chain, Stream& stream, std::array<int, 2> whole,
                             const nb::callable& crop) {
    sample.reset();
    sample =
        maker.from_pixels(*chain.chain, stream, {whole[0], whole[1]}, [&](Rect part, View out) {
          const auto bytes = nb::cast<nb::bytes>(crop(nb::make_tuple(
              part.columns.begin, part.rows.begin, part.columns.end, part.rows.end)));
          const std::ptrdiff_t depth = std::cmp_equal(bytes.size(), out.size.area()) ? 1 : 4;
          if (std::cmp_not_equal(bytes.size(), depth * out.size.area())) {
            throw nb::value_error("wrong byte count");
          }
          unpack({as_span(bytes).data(), depth * out.size.width, depth, depth == 1 ? 0 : 1}, out);
        });
    return size();
  }

  nb::object tensor(const SharedChain& chain, ElementType type, const SharedRing& ring) {
    const ValueTable& table = chain.chain->tables.at(0);
    if (type.second != 8 * table.element_size) throw nb::type_error("wrong element type");
    Stopwatch watch;
    const View view = made().image;
    const Field field(table.bytes_for(view.size), *ring.ring);
    write_tensor(view, table, field.data(), made().recipe.patches());
    field.hand_over();
    maker.times().augment += watch.lap();
    const std::array<std::int64_t, 3> shape{table.channels, view.size.height, view.size.width};
    return to_dlpack(field, shape, type);
  }

  /// As Pillow's raw modes L and RGBX.
  [[nodiscard]] nb::bytes pixels(const SharedChain& chain) const {
    const View view = made().image;
    const bool grey = chain.chain->tables.at(0).channels == 1;
    const std::size_t row_bytes = view.size.width * (grey ? 1 : sizeof(Pixel));
    nb::bytes bytes(nullptr, row_bytes * view.size.height);
    char* out = PyBytes_AsString(bytes.ptr());
    for (int y = 0; y < view.size.height; ++y, out += row_bytes) {
      if (grey) {
        std::transform(view.row(y), view.row(y) + view.size.width, out,
                       [](Pixel pixel) { return static_cast<char>(pixel); });
      } else {
        std::memcpy(out, view.row(y), row_bytes);
      }
    }
    return bytes;
  }
};

}  // namespace

void bind_single(nb::module_& module) {
  nb::class_<Maker>(module, "SampleMaker")
      .def(nb::init<nb::object>())
      .def("from_file", &Maker::from_file, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("from_bytes", &Maker::from_bytes, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("from_pixels", &Maker::from_pixels)
      .def("keeps_metadata", [](const Maker& self) { return self.made().recipe.keeps_metadata(); })
      .def("changed_nothing",
           [](const Maker& self) { return self.made().recipe.changes_nothing(); })
      .def("tensor", &Maker::tensor)
      .def("pixels", &Maker::pixels)
      .def("collect_seconds", [](Maker& self) { return collect_seconds(self.maker.times()); });
}

}  // namespace ringloader::python
