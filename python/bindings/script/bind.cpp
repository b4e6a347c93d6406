#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <limits>
#include <map>

#include "collate.h"
#include "machine.h"

namespace ringloader::python {
namespace {

using namespace script;

std::pair<script::Operation, int> operation_named(const std::string& name) {
  static const auto kAll = [] {
    std::map<std::string, std::pair<script::Operation, int>> all{
        {"", {nullptr, 0}},
        {"index", {script::index, 0}},
        {"index_by_int", {index_by_int, 0}},
        {"within", {within, 0}},
        {"unpack", {unpack, 0}},
        {"read_only", {read_only, 0}},
        {"pad_fields", {pad_fields, 0}},
        {"below", {below, 0}},
        {"assign", {assign, 0}},
        {"slice", {make_slice, 0}},
        {"length", {length, 0}},
        {"shape", {shape, 0}},
        {"size", {size, 0}},
        {"reshape", {reshape, 0}},
        {"unsqueeze", {unsqueeze, 0}},
        {"squeeze", {squeeze, 0}},
        {"permute", {permute, 0}},
        {"transpose", {permute, 1}},
        {"convert", {convert, 0}},
        {"copy", {convert, 1}},
        {"to_list", {to_list, 0}},
        {"full", {full, 0}},
        {"full_like", {full_like, 0}},
        {"concatenate", {concatenate, 0}},
        {"stack", {stack, 0}},
        {"pad", {pad, 0}},
        {"pad_sequence", {pad_sequence, 0}}};
    for (int variant = 0; const char* each : {"add", "sub", "mul", "truediv", "floordiv", "mod",
                                              "eq", "ne", "lt", "le", "gt", "ge"}) {
      all[each] = {compute, variant++};
    }
    return all;
  }();
  return kAll.at(name);
}

Step step_of(nb::handle given) {
  Step step;
  step.action = nb::cast<Action>(given.attr("action"));
  step.result = nb::cast<int>(given.attr("result"));
  step.function = nb::cast<int>(given.attr("function"));
  step.arguments = nb::cast<std::vector<int>>(given.attr("arguments"));
  if (const auto names = nb::cast<nb::tuple>(given.attr("keywords")); !names.empty())
    step.keywords = names;
  step.passing = nb::cast<Passing>(given.attr("passing"));
  step.without_views = nb::cast<std::uint64_t>(given.attr("without_views"));
  std::tie(step.operation, step.variant) =
      operation_named(nb::cast<std::string>(given.attr("operation")));
  step.operands = nb::cast<std::vector<int>>(given.attr("operands"));
  step.shortcut = static_cast<Shortcut>(nb::cast<int>(given.attr("shortcut")));
  step.place = given.attr("place");
  step.target = nb::cast<int>(given.attr("target"));
  if ((step.action == Action::call && step.arguments.size() > Step::kMostArguments) ||
      step.operands.size() > Step::kMostOperands) {
    throw nb::value_error("a call has too many arguments");
  }
  return step;
}

/// Of real samples. `new_tensor` gets a shape and a dtype's number, and may return None.
nb::object collate_samples(nb::handle samples, nb::handle new_tensor, nb::handle by_library) {
  const auto allocate = [&](Strided& form) {
    static bool has_warned = false;  // As torch does at the first array that is not writable.
    if (!form.is_writable && !std::exchange(has_warned, true)) return nb::object();
    nb::list shape;
    for (int axis = 0; axis < form.rank; ++axis) shape.append(form.shape[axis]);
    nb::object tensor = new_tensor(shape, static_cast<int>(form.dtype));
    return describe(tensor.ptr(), form) ? tensor : nb::object();
  };
  return collate(samples, {allocate, [&](nb::handle field) { return by_library(field); }});
}

}  // namespace

void bind_script(nb::module_& module) {
  nb::enum_<Action>(module, "Action")
      .value("call", Action::call)
      .value("move", Action::move)
      .value("tuple", Action::tuple)
      .value("list", Action::list)
      .value("append", Action::append)
      .value("jump", Action::jump)
      .value("branch", Action::branch)
      .value("next", Action::next)
      .value("collate", Action::collate)
      .value("is_instance", Action::is_instance);
  nb::enum_<Passing>(module, "Passing")
      .value("real", Passing::real)
      .value("containers", Passing::containers)
      .value("owner", Passing::owner)
      .value("stored", Passing::stored);
  module.def("set_libraries", set_libraries);
  module.def("collate", collate_samples, nb::arg().none(), nb::arg(), nb::arg());
  nb::class_<Machine>(module, "Machine")
      .def("__init__",
           [](Machine* self, const nb::list& given, std::vector<nb::object> registers, int result,
              bool may_restart) {
             std::vector<Step> steps;
             for (const nb::handle each : given) steps.push_back(step_of(each));
             new (self) Machine(std::move(steps), std::move(registers), result, may_restart);
           })
      .def(
          "run",
          [](Machine& self, const nb::tuple& inputs, const SharedRing* ring, bool is_native,
             std::uint64_t most_jumps) {
            return self.run(inputs, ring != nullptr ? ring->ring.get() : nullptr, is_native,
                            most_jumps);
          },
          nb::arg(), nb::arg().none(), nb::arg(),
          nb::arg() = std::numeric_limits<std::uint64_t>::max());
}

}  // namespace ringloader::python
