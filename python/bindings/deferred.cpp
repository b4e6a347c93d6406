// Sizes and boxes are in Pillow's order here: the width first, and left, top, right and bottom.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "bindings.h"
#include "borrowed.h"
#include "capsule.h"
#include "deferred/deferred_file.h"
#include "deferred/operations.h"
#include "image/channels.h"
#include "image/filters.h"
#include "image/normalize.h"

namespace ringloader::python {
namespace {

using Sides = std::array<int, 2>;
using Box = std::array<int, 4>;

Size size_of(Sides sides) { return {sides[1], sides[0]}; }
Rect rect_of(Box box) { return {{box[1], box[3]}, {box[0], box[2]}}; }

Bytes bytes_of(const Borrowed& memory) {
  return {static_cast<const std::uint8_t*>(memory.view().buf),
          static_cast<std::size_t>(memory.view().len)};
}

/// Runs without the GIL, and counts all that is not decoding as augmenting.
auto timed(auto work) {
  const WithoutGil unlocked;
  StageTimes& times = Renderer::of_this_thread().times;
  const std::int64_t before = times.decode;
  Stopwatch watch;
  auto result = work();
  times.augment += watch.lap() - (times.decode - before);
  return result;
}

struct Image {
  Image(Deferred given) : image(std::move(given)) {  // NOLINT(*-explicit-*)
    constexpr int kDeepest = 48;  // To render and to free a chain takes the stack.
    if (image->depth() > kDeepest) timed([&] { return image->render(); });
  }

  /// `write` gets all pixels, and may not use Python.
  void render(auto write) const {
    timed([&] {
      write(image->render().view);
      return true;
    });
  }

  Deferred image;
};

/// `fill` gets memory to write rows of 1 or 4 bytes a pixel to, and their stride.
void fill_by_python(View out, bool is_grey, nb::handle fill) {
  Buffer grey;
  const std::ptrdiff_t stride = is_grey ? out.size.width : out.stride * std::ptrdiff_t{4};
  const std::ptrdiff_t bytes = stride * out.size.height;
  auto* const memory = is_grey ? grey.reset(bytes) : reinterpret_cast<std::uint8_t*>(out.data);
  fill(nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(memory), bytes, PyBUF_WRITE)),
       stride);
  if (is_grey) unpack({memory, stride, 1, 0}, out);
}

Image from_pixels(Sides sides, bool is_grey, nb::handle fill) {
  const Deferred checked = deferred::filled(size_of(sides), 0);
  Rendered pixels = Rendered::blank(Rect::whole(checked->size()));
  fill_by_python(pixels.view, is_grey, fill);
  return deferred::of_pixels(std::move(pixels));
}

/// The strides are those of a tensor with its channels first.
Image from_bytes(std::uintptr_t address, Sides sides, std::array<std::ptrdiff_t, 3> strides) {
  const Deferred checked = deferred::filled(size_of(sides), 0);
  return timed([&] {
    Rendered pixels = Rendered::blank(Rect::whole(checked->size()));
    unpack({std::bit_cast<const std::uint8_t*>(address), strides[1], strides[2], strides[0]},
           pixels.view);
    return deferred::of_pixels(std::move(pixels));
  });
}

/// `last_resort` has to outlive the image. It gives a function as `fill_by_python` takes it.
std::optional<std::tuple<Image, int, bool>> open(nb::handle contents, const DecoderLimits& limits,
                                                 const SharedCache* cache, nb::handle last_resort) {
  const Borrowed memory(contents, PyBUF_SIMPLE);
  const Bytes file = bytes_of(memory);
  const auto by_python = [last_resort](Bytes bytes, View out) {
    const nb::gil_scoped_acquire locked;
    fill_by_python(out, false, last_resort(nb::bytes(bytes.data(), bytes.size())));
  };
  const auto opened =
      timed([&] { return open_deferred(file, {limits, cache_of(cache)}, by_python); });
  if (!opened) return std::nullopt;
  return std::tuple{Image(opened->image), opened->channels, opened->is_decoded};
}

/// None unless it is a regular file that can be read.
nb::object read_file(nb::handle path, std::size_t limit) {
  const std::string name = encode_path(path);
  Buffer contents;
  const bool is_read = [&] {
    const WithoutGil unlocked;
    return InputFile(name).read(limit, contents);
  }();
  if (!is_read) return nb::none();
  return nb::bytes(contents.bytes().data(), contents.bytes().size());
}

/// Dense rows of 1, 3 or 4 bytes a pixel.
void write_rows(View in, int depth, std::uint8_t* out) {
  if (depth != sizeof(Pixel)) return pack(in, depth, out);
  auto* to = reinterpret_cast<Pixel*>(out);
  for (int y = 0; y < in.size.height; ++y) {
    to = std::transform(in.row(y), in.row(y) + in.size.width, to,
                        [](Pixel pixel) { return pixel | 0xFF000000; });
  }
}

nb::bytes to_bytes(const Image& self, int depth) {
  nb::bytes bytes(nullptr, self.image->size().area() * depth);
  auto* const out = reinterpret_cast<std::uint8_t*>(PyBytes_AsString(bytes.ptr()));
  self.render([&](View pixels) { write_rows(pixels, depth, out); });
  return bytes;
}

void write_planes(const Image& self, std::uintptr_t address) {
  self.render([&](View in) {
    auto* to = std::bit_cast<std::uint8_t*>(address);
    for (int at = 0; at < 3; ++at) {
      for (int y = 0; y < in.size.height; ++y) {
        to = std::transform(in.row(y), in.row(y) + in.size.width, to,
                            [=](Pixel pixel) { return channel(pixel, at); });
      }
    }
  });
}

ValueTable fractions_of_255(int channels) {
  std::vector<float> values(std::size_t{256} * channels);
  for (std::size_t at = 0; at < values.size(); ++at)
    values[at] = static_cast<float>(at % 256) / 255;
  const auto bytes = std::as_bytes(std::span(values));
  ValueTable table{channels, sizeof(float), {bytes.begin(), bytes.end()}};
  table.find_formulas(std::vector(channels, 0.0F), std::vector(channels, 1.0F));
  return table;
}

/// Uninitialised.
nb::object new_tensor(const std::vector<std::int64_t>& shape, ElementType type,
                      const SharedRing& ring) {
  const std::int64_t count =
      std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  const Field field(count, type.second / 8, *ring.ring);
  field.hand_over();
  return to_dlpack(field, shape, type);
}

void write_floats(const Image& self, int channels, std::uintptr_t address) {
  static const std::array kTables{fractions_of_255(1), fractions_of_255(3)};
  const ValueTable& table = kTables.at(channels / 2);
  self.render([&](View in) { write_tensor(in, table, std::bit_cast<std::byte*>(address)); });
}

/// What a chain of one view makes of an image, with all draws made.
struct Drawn {
  Image image;
  Recipe recipe;
  Size input;

  void write(const SharedChain& chain, std::uintptr_t address, std::size_t bytes,
             bool interleaves) const {
    const ValueTable& table = chain.chain->tables.at(0);
    if (bytes != table.bytes_for(recipe.size())) throw nb::type_error("wrong size of the tensor");
    auto* const out = std::bit_cast<std::byte*>(address);
    image.render([&](View in) {
      if (!interleaves) return write_tensor(in, table, out, recipe.patches());
      auto* const planes =
          Renderer::of_this_thread().workspace.scratch.strips.reset<std::byte>(bytes);
      write_tensor(in, table, planes, recipe.patches());
      rearrange_channels({planes, bytes}, table.element_size, ChannelLayout::interleaved, out);
    });
  }

  /// Whether torchvision's result would have the `info` of the Pillow image that it was given, or
  /// none. Empty if that is unknown, and if the result might be that very image.
  [[nodiscard]] std::optional<bool> keeps_info() const {
    bool keeps = true;
    bool is_new = recipe.size() != input;
    for (const Step& step : recipe.steps()) {
      if (std::holds_alternative<CropStep>(step) || std::holds_alternative<ResizeStep>(step)) {
        continue;
      }
      if (const auto* change = std::get_if<ToneStep>(&step)) {
        keeps = keeps && (change->tone == Tone::saturation || change->tone == Tone::solarize);
      } else if (std::holds_alternative<BlurStep>(step)) {
        keeps = false;
      } else if (!std::holds_alternative<FlipStep>(step)) {
        return std::nullopt;
      }
      is_new = true;
    }
    return is_new ? std::optional(keeps) : std::nullopt;
  }
};

/// Empty for whatever is unusual, and `stream` is then spoilt.
std::optional<Drawn> through(const Image& self, const SharedChain& chain, Stream& stream,
                             nb::handle torch_math) {
  try {
    Recipe recipe =
        chain.chain->draw(self.image->size(), stream, torch_math_of(torch_math), Stream(stream))
            .front();
    // A single row or column has strides of its own.
    if (std::min(recipe.size().height, recipe.size().width) == 1) return std::nullopt;
    Deferred image = self.image;
    for (const Step& step : recipe.steps()) image = deferred::after(image, step);
    return Drawn{image, std::move(recipe), self.image->size()};
  } catch (const UnsuitableImage&) {
    return std::nullopt;
  } catch (const DegenerateImage&) {
    return std::nullopt;
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

void write_normalized(std::uintptr_t from, std::size_t count, bool is_interleaved,
                      const std::vector<float>& means, const std::vector<float>& deviations,
                      std::uintptr_t to) {
  if (means.size() != deviations.size() || std::ranges::count(deviations, 0.0F) > 0) {
    throw nb::value_error("torchvision has to take these means and deviations");
  }
  const std::span in(std::bit_cast<const float*>(from), count);
  timed([&] {
    normalize(in, means, deviations, is_interleaved, std::bit_cast<float*>(to));
    return true;
  });
}

/// Each byte as a fraction of 255. To multiply rounds otherwise than to divide.
void write_fractions(std::uintptr_t from, std::size_t count, bool divides, std::uintptr_t to) {
  const std::span in(std::bit_cast<const std::uint8_t*>(from), count);
  auto* const out = std::bit_cast<float*>(to);
  timed([&] {
    if (divides) return std::ranges::transform(in, out, [](float level) { return level / 255; });
    return std::ranges::transform(in, out, [](float level) { return level * (1.0F / 255); });
  });
}

void write_planar(std::uintptr_t from, std::size_t bytes, std::size_t element_size,
                  std::uintptr_t to) {
  const WithoutGil unlocked;
  rearrange_channels({std::bit_cast<const std::byte*>(from), bytes}, element_size,
                     ChannelLayout::planar, std::bit_cast<std::byte*>(to));
}

Image looked_up(const Image& self, const std::vector<std::int32_t>& table) {
  if (table.size() != 256 && table.size() != 768) throw nb::value_error("wrong number of levels");
  ChannelLevels levels{};
  for (std::size_t at = 0; at < 768; ++at) {
    levels[at / 256][at % 256] = std::clamp(table[at % table.size()], 0, 255);
  }
  return deferred::looked_up(self.image, levels);
}

std::vector<std::int64_t> histogram(const Image& self, int channels) {
  std::vector<std::int64_t> counts;
  self.render([&](View pixels) {
    for (int at = 0; const Histogram& each : histograms_of(pixels, channels)) {
      if (at++ < channels) counts.insert(counts.end(), each.begin(), each.end());
    }
  });
  return counts;
}

void bind_geometry(nb::class_<Image>& cls) {
  cls.def("cropped",
          [](const Image& self, Box box) -> Image {
            return deferred::cropped(self.image, rect_of(box));
          })
      .def("resized",
           [](const Image& self, Sides sides, Resampling how, std::array<float, 4> box) -> Image {
             return deferred::resized(self.image, size_of(sides), how, box);
           })
      .def("reduced",
           [](const Image& self, Sides block, Box box) -> Image {
             return deferred::reduced(self.image, size_of(block), rect_of(box));
           })
      .def("turned",
           [](const Image& self, bool mirrors, bool upends, bool transposes) -> Image {
             Deferred image = self.image;
             if (mirrors) image = deferred::after(image, FlipStep{Axis::horizontal});
             if (upends) image = deferred::after(image, FlipStep{Axis::vertical});
             return transposes ? deferred::transposed(image) : image;
           })
      .def("warped",
           [](const Image& self, Sides sides, const std::vector<double>& map, Filter filter,
              Pixel fill) -> Image {
             Warp warp{.is_perspective = map.size() == 8, .brush = {filter, fill}};
             std::copy_n(map.begin(), std::min(map.size(), warp.map.size()), warp.map.begin());
             return deferred::warped(self.image, size_of(sides), warp);
           })
      .def("pasted", [](const Image& self, const Image& other, int left, int top) -> Image {
        return deferred::pasted(self.image, other.image, top, left);
      });
}

void bind_colours(nb::class_<Image>& cls) {
  cls.def("looked_up", looked_up)
      .def("toned",
           [](const Image& self, Tone tone, double amount, Library library) -> Image {
             return deferred::after(self.image, ToneStep{tone, amount, {library}});
           })
      .def("as_hsv", [](const Image& self) -> Image { return deferred::as_hsv(self.image); })
      .def("as_rgb", [](const Image& self) -> Image { return deferred::as_rgb(self.image); })
      .def("channel",
           [](const Image& self, int at) -> Image { return deferred::channel_of(self.image, at); })
      .def("merged",
           [](const Image& self, const Image& second, const Image& third) -> Image {
             return deferred::merged({self.image, second.image, third.image});
           })
      .def("blended",
           [](const Image& self, const Image& other, float share) -> Image {
             return deferred::blended(self.image, other.image, share);
           })
      .def("box_blurred",
           [](const Image& self, float across, float down, int passes) -> Image {
             return deferred::box_blurred(self.image, across, down, passes);
           })
      .def("blurred_as_torch",
           [](const Image& self, std::vector<float> down, std::vector<float> across) -> Image {
             return deferred::after(self.image, BlurStep{std::move(down), std::move(across)});
           })
      .def("convolved",
           [](const Image& self, std::array<float, 9> weights, float divisor,
              float offset) -> Image {
             for (float& weight : weights) weight /= divisor;
             return deferred::convolved(self.image, weights, offset);
           });
}

}  // namespace

void bind_deferred(nb::module_& module) {
  nb::class_<Image> cls(module, "DeferredImage");
  cls.def_static("open", open, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def_static("from_pixels", from_pixels)
      .def_static("from_bytes", from_bytes)
      .def_static("filled",
                  [](Sides sides, Pixel colour) -> Image {
                    return deferred::filled(size_of(sides), colour);
                  })
      .def_prop_ro("size",
                   [](const Image& self) {
                     return std::pair(self.image->size().width, self.image->size().height);
                   })
      .def("to_bytes", to_bytes)
      .def("write_to",
           [](const Image& self, std::uintptr_t address, int channels, bool is_blue_first) {
             auto* const out = std::bit_cast<std::uint8_t*>(address);
             self.render([&](View pixels) { pack(pixels, channels, out, is_blue_first); });
           })
      .def("write_planes", write_planes)
      .def("through", through)
      .def("write_floats", write_floats)
      .def("histogram", histogram);
  nb::class_<Drawn>(module, "Drawn")
      .def_ro("image", &Drawn::image)
      .def_prop_ro("keeps_info", &Drawn::keeps_info)
      .def("write", &Drawn::write);
  bind_geometry(cls);
  bind_colours(cls);
  module.def("is_upright", [](nb::handle contents) {
    const Borrowed memory(contents, PyBUF_SIMPLE);
    return is_upright(bytes_of(memory));
  });
  module.def("is_plain_file",
             [](const nb::bytes& contents) { return probe(as_span(contents)).has_value(); });
  module.def("is_jpeg_without_tiff",
             [](const nb::bytes& contents) { return is_jpeg_without_tiff(as_span(contents)); });
  module.def("read_file", read_file);
  module.def("box_radius_for", box_radius_for);
  module.def("new_tensor", new_tensor);
  module.def("write_normalized", write_normalized);
  module.def("write_fractions", write_fractions);
  module.def("write_planar", write_planar);
  module.def("free_render_memory", [] { Renderer::of_this_thread().free_memory(); });
  module.def("collect_render_seconds",
             [] { return collect_seconds(Renderer::of_this_thread().times); });
}

}  // namespace ringloader::python
