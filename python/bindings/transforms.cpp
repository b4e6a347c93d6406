#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "augment/policies.h"
#include "bindings.h"

namespace ringloader::python {
namespace {

using namespace nb::literals;
using Pair = std::array<int, 2>;

Size to_size(Pair size) { return checked_size(size[0], size[1]); }

template <typename Enum>
void bind_enum(nb::module_& module, const char* name, std::initializer_list<const char*> in_order) {
  nb::enum_<Enum> type(module, name);
  int number = 0;
  for (const char* member : in_order) type.value(member, static_cast<Enum>(number++));
}

void bind_options(nb::module_& module) {
  bind_enum<Axis>(module, "Axis", {"horizontal", "vertical"});
  bind_enum<Filter>(module, "Filter",
                    {"nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"});
  bind_enum<PassOrder>(module, "PassOrder", {"never", "when_tall", "when_cheaper"});
  bind_enum<PadMode>(module, "PadMode", {"constant", "edge", "reflect", "symmetric"});
  bind_enum<Library>(module, "Library", {"pillow", "torch"});
  bind_enum<Tone>(module, "Tone",
                  {"brightness", "contrast", "saturation", "hue", "sharpness", "grey", "posterize",
                   "solarize", "autocontrast", "equalize"});
  bind_enum<Operation::Kind>(
      module, "OperationKind",
      {"identity", "shear_x", "shear_y", "shift_x", "shift_y", "rotate", "tone"});

  nb::class_<UniformRule>(module, "UniformRule")
      .def(nb::init<bool, bool>(), "fused"_a, "half_open"_a);
  nb::class_<Resampling>(module, "Resampling").def(nb::init<Filter, PassOrder, Library>());
  nb::class_<AreaAndShape>(module, "AreaAndShape").def(nb::init<Bounds, Bounds, UniformRule>());
  nb::class_<Medium>(module, "Medium").def(nb::init<Library, bool>());
  nb::class_<Brush>(module, "Brush")
      .def(nb::init<Filter, std::optional<Pixel>, bool>(), "filter"_a, "fill"_a.none(),
           "grid_is_fused"_a);
  nb::class_<Style>(module, "Style").def(nb::init<Medium, bool, UniformRule, Brush>());
  nb::class_<PadStep>(module, "Padding")
      .def("__init__",
           [](PadStep* self, std::array<int, 4> sides, PadMode mode, Pixel fill, bool repeats) {
             new (self) PadStep{{sides[0], sides[1], sides[2], sides[3]}, mode, fill, repeats};
           });
  nb::class_<Operation>(module, "Operation")
      .def(nb::init<Operation::Kind, Tone, bool, std::vector<double>, double>());
  nb::class_<PolicyStep>(module, "PolicyStep").def(nb::init<std::size_t, float, std::size_t>());
  module.attr("MOST_PIXELS_FOR_CONTRAST") = kMostPixelsForContrast;
  module.attr("LONGEST_SIDE") = kLongestSide;
}

void bind_geometry(nb::module_& module) {
  module.def("resize_to",
             [](Pair size, Resampling resampling) { return resize_to(to_size(size), resampling); });
  module.def("resize_shorter_side", resize_shorter_side, "shorter"_a.none(), "longest"_a.none(),
             "resampling"_a);
  module.def("center_crop", [](Pair size) { return center_crop(to_size(size)); });
  module.def("fixed_padding", fixed_padding);
  module.def("random_flip", random_flip);
  module.def("random_crop", [](Pair size, const PadStep& pad, bool pad_if_needed, bool v2) {
    return random_crop({to_size(size), pad, pad_if_needed, v2});
  });
  module.def("random_resized_crop", [](Pair size, const AreaAndShape& crop,
                                       std::array<double, 2> ratio, Resampling resampling) {
    return random_resized_crop({to_size(size), crop, ratio, resampling});
  });
  module.def("random_rotation", random_rotation, "degrees"_a, "centre"_a.none(), "expand"_a,
             "style"_a);
  module.def(
      "random_affine",
      [](Bounds degrees, std::optional<Point> translate, std::optional<Bounds> scale,
         std::vector<Bounds> shears, std::optional<Point> centre, const Style& style) {
        return random_affine({degrees, translate, scale, std::move(shears), centre}, style);
      },
      "degrees"_a, "translate"_a.none(), "scale"_a.none(), "shears"_a, "centre"_a.none(),
      "style"_a);
  module.def("distort_perspective", distort_perspective);
}

void bind_colours(nb::module_& module) {
  module.def("fixed_tone", [](Tone tone, double amount, Medium medium) {
    return fixed_tone({tone, amount, medium});
  });
  module.def("color_jitter", color_jitter);
  module.def("gaussian_blur", [](Pair kernel, Bounds sigma, const Style& style) {
    return gaussian_blur({kernel[0], kernel[1]}, sigma, style);
  });
  module.def("erase_to_colour",
             [](const AreaAndShape& options, Pixel colour) { return erasing(options, colour); });
  module.def("erase_to_patch", [](const AreaAndShape& options, std::size_t value) {
    return erasing(options, value);
  });
}

void bind_choices(nb::module_& module) {
  module.def("sometimes", sometimes);
  module.def("in_sequence", in_sequence);
  module.def("in_random_order", in_random_order);
  module.def("choice_by_python", choice_by_python);
  module.def("choice_by_torch", choice_by_torch);
  module.def("trivial_augment", trivial_augment);
  module.def("rand_augment", rand_augment);
  module.def("auto_augment", auto_augment);
}

}  // namespace

void bind_transforms(nb::module_& module) {
  const nb::class_<Transform> opaque(module, "Transform");
  bind_options(module);
  bind_geometry(module);
  bind_colours(module);
  bind_choices(module);
}

}  // namespace ringloader::python
