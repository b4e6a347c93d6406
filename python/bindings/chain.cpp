#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "bindings.h"
#include "borrowed.h"

namespace ringloader::python {
namespace {

using namespace nb::literals;

/// What `random.getstate()` has in its middle: the words, and then the position.
using PythonState = std::array<std::uint32_t, Twister::kWords + 1>;

PythonState python_state(Stream& stream) {
  PythonState state{};
  std::ranges::copy(stream.python().words, state.begin());
  state.back() = static_cast<std::uint32_t>(stream.python().position);
  return state;
}

void set_python_state(Stream& stream, const PythonState& state) {
  if (state.back() > Twister::kWords) throw nb::value_error("not a state of Python's generator");
  std::copy_n(state.begin(), Twister::kWords, stream.python().words.begin());
  stream.python().position = state.back();
}

void bind_stream(nb::module_& module) {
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
      .def_prop_ro("drawn",
                   [](const Stream& stream) {
                     return std::pair(stream.position().torch, stream.position().python);
                   })
      .def("copy", [](const Stream& stream) { return stream; })
      .def_prop_rw("python_state", python_state, set_python_state)
      .def("permute",
           [](Stream& stream, nb::handle array) {
             const Borrowed memory(array, PyBUF_CONTIG);
             stream.permute({static_cast<std::int64_t*>(memory.view().buf),
                             memory.view().len / sizeof(std::int64_t)});
           })
      .def("uniform", &Stream::uniform);
  module.attr("LONGEST_PERMUTATION") = Stream::kLongestPermutation;
}

std::vector<std::byte> copy_of(const nb::bytes& bytes) {
  const auto view = std::as_bytes(as_span(bytes));
  return {view.begin(), view.end()};
}

void make_table(ValueTable* self, const nb::bytes& entries, int channels,
                const std::vector<float>& means, const std::vector<float>& deviations,
                const nb::bytes& patch_values) {
  const std::size_t element_size = channels > 0 ? entries.size() / 256 / channels : 0;
  if ((channels != 1 && channels != 3) || !std::has_single_bit(element_size) || element_size > 8) {
    throw nb::value_error("the table needs 256 elements for each of 1 or 3 channels");
  }
  new (self) ValueTable{channels, element_size, copy_of(entries), {}, copy_of(patch_values)};
  self->find_formulas(means, deviations);
}

void make_chain(SharedChain* self,
                const std::vector<std::pair<Transform, std::vector<std::size_t>>>& links,
                std::vector<ValueTable> tables) {
  Chain chain{{}, std::move(tables)};
  for (const auto& [transform, views] : links) {
    if (views.empty() || std::ranges::max(views) >= chain.tables.size()) {
      throw nb::value_error("a link has no view, or one without a table");
    }
    chain.links.push_back({transform, views});
  }
  new (self) SharedChain{std::make_shared<Chain>(std::move(chain))};
}

/// For the self-check: one image through a chain of one view, on the calling thread.
nb::tuple apply_chain(const SharedChain& self, const nb::bytes& rgb, std::array<int, 2> size,
                      Stream& stream, nb::handle torch_math) {
  const Chain& chain = *self.chain;
  const Size source = checked_size(size[0], size[1]);
  if (std::cmp_not_equal(rgb.size(), source.area() * 3)) throw nb::value_error("wrong byte count");
  if (chain.tables.size() != 1) throw nb::value_error("the chain has several views");
  Recipes recipes = chain.draw(source, stream, torch_math_of(torch_math), Stream(stream));
  Scratch scratch;
  const View image = make_image(scratch.source, source);
  unpack(ByteImage::rgb(as_span(rgb).data(), source.width), image);
  const Size result = recipes[0].size();
  Buffer out;
  const std::array outputs{out.reset<std::byte>(chain.tables[0].bytes_for(result))};
  const Rect region = trace(recipes);
  chain.render(recipes, image.part(region), region, scratch, outputs);
  return nb::make_tuple(nb::bytes(out.bytes().data(), out.bytes().size()), result.height,
                        result.width);
}

}  // namespace

TorchMath torch_math_of(nb::handle function) {
  return [function](const Query& query) {
    const nb::gil_scoped_acquire locked;
    return nb::cast<Answer>(function(query.kind, query.arguments));
  };
}

void bind_chain(nb::module_& module) {
  bind_stream(module);
  nb::enum_<Query::Kind>(module, "Query")
      .value("exp", Query::Kind::exp)
      .value("linspace", Query::Kind::linspace)
      .value("perspective", Query::Kind::perspective)
      .value("blur", Query::Kind::blur)
      .value("threads", Query::Kind::threads);
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing,bugprone-unused-raii): it registers the type
  nb::exception<DegenerateImage>(module, "DegenerateImage");
  nb::class_<ValueTable>(module, "Table")
      .def("__init__", make_table, "entries"_a, "channels"_a, "means"_a = std::vector<float>(),
           "deviations"_a = std::vector<float>(), "patch_values"_a = nb::bytes(""));
  nb::class_<SharedChain>(module, "Chain")
      .def("__init__", make_chain, "links"_a, "tables"_a)
      .def_prop_ro(
          "computes",
          [](const SharedChain& self) { return !self.chain->tables.at(0).formulas.empty(); })
      .def("or_for_grey",
           [](const SharedChain& self, const SharedChain& other) {
             return SharedChain{std::make_shared<Chain>(
                 Chain{self.chain->links, self.chain->tables, other.chain})};
           })
      .def("with_tables",
           [](const SharedChain& self, const std::vector<ValueTable>& tables) {
             const auto changed = [&](const Chain& chain) {
               if (tables.size() != chain.tables.size())
                 throw nb::value_error("a view has no table");
               return std::make_shared<Chain>(Chain{chain.links, tables});
             };
             const std::shared_ptr<Chain> chain = changed(*self.chain);
             if (self.chain->for_grey) chain->for_grey = changed(*self.chain->for_grey);
             return SharedChain{chain};
           })
      .def("apply", apply_chain, "rgb"_a, "size"_a, "stream"_a, "torch_math"_a = nb::none());
}

}  // namespace ringloader::python
