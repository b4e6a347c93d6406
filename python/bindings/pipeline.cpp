#include "pipeline/pipeline.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.h"
#include "borrowed.h"
#include "capsule.h"

namespace ringloader::python {
namespace {

using namespace nb::literals;

void submit(Pipeline& pipeline, const nb::list& paths, const nb::list& chains, std::size_t stream,
            const nb::bytes& directory, const nb::dict& downloads) {
  if (chains.size() != paths.size()) throw nb::value_error("each path needs a chain");
  const std::string prefix(directory.c_str(), directory.size());
  std::vector<SampleRequest> requests;
  requests.reserve(paths.size());
  for (std::size_t i = 0; i < paths.size(); ++i) {
    SampleRequest& request = requests.emplace_back();
    request.chain = nb::cast<const SharedChain&>(chains[i]).chain;
    if (const nb::object path = paths[i]; PyMemoryView_Check(path.ptr())) {
      const Borrowed memory(path, PyBUF_SIMPLE);
      const auto contents = std::make_shared<Buffer>();
      std::memcpy(contents->reset(memory.view().len), memory.view().buf, memory.view().len);
      request.contents = contents;
    } else {
      request.path = encode_path(path, prefix);
    }
  }
  for (const auto& [place, download] : downloads) {
    SampleRequest& request = requests.at(nb::cast<std::size_t>(place));
    request.path = encode_path(paths[nb::cast<std::size_t>(place)]);
    request.download = nb::cast<const SharedDownload&>(download).download;
  }
  pipeline.submit(std::move(requests), stream);
}

void answer_pixels(Pipeline& pipeline, const Question& question, const nb::bytes& rgb, int height,
                   int width, int channels) {
  const Size size{height, width};
  if (height < 1 || width < 1 || std::cmp_not_equal(rgb.size(), size.area() * 3)) {
    throw nb::value_error("the image has no pixels, or not as many as its size says");
  }
  const std::uint8_t* data = as_span(rgb).data();
  const WithoutGil unlocked;
  auto image = std::make_unique<OwnedImage>();
  image->channels = channels;
  image->view = make_image(image->storage, size);
  unpack(ByteImage::rgb(data, width), image->view);
  pipeline.answer_decode(question, std::move(image));
}

/// For the self-check and tests: the whole image as RGBX rows, or None if the decoders decline.
std::optional<nb::bytes> decode_whole(const nb::bytes& file) {
  Workspace workspace;
  const auto info = probe(as_span(file));
  const auto image =
      info ? ringloader::decode_whole(as_span(file), *info, workspace) : std::nullopt;
  if (!image) return std::nullopt;
  std::vector<Pixel> dense;
  for (int y = 0; y < image->size.height; ++y) {
    dense.insert(dense.end(), image->row(y), image->row(y) + image->size.width);
  }
  return nb::bytes(dense.data(), dense.size() * sizeof(Pixel));
}

void bind_values(nb::module_& module) {
  nb::enum_<Format>(module, "Format")
      .value("jpeg", Format::jpeg)
      .value("png", Format::png)
      .value("webp", Format::webp);
  nb::class_<Turning>(module, "Turning")
      .def("__init__",
           [](Turning* self, Library library,
              const std::vector<std::array<std::uint32_t, 4>>& tags) {
             new (self) Turning{library};
             for (const auto [group, tag, type, count] : tags)
               self->tags[{group, tag}] = {type, count == 1};
           })
      .def("orientation_of", [](const Turning& self, const nb::bytes& file) {
        return self.orientation_of(as_span(file));
      });
  nb::class_<DecoderLimits>(module, "DecoderLimits")
      .def(nb::init<std::int64_t, std::vector<Format>, std::vector<int>, std::optional<Turning>>(),
           "most_pixels"_a, "formats"_a, "channels"_a, "turning"_a = nb::none());
  nb::enum_<Failure::Kind>(module, "FailureKind")
      .value("undecodable", Failure::Kind::undecodable)
      .value("unsuitable", Failure::Kind::unsuitable)
      .value("degenerate", Failure::Kind::degenerate)
      .value("ragged", Failure::Kind::ragged)
      .value("system", Failure::Kind::system);
  nb::class_<Failure>(module, "Failure")
      .def_ro("kind", &Failure::kind)
      .def_ro("sample", &Failure::sample)
      .def_ro("message", &Failure::message);
  nb::class_<Question>(module, "Question")
      .def_prop_ro("query",
                   [](const Question& self) {
                     const std::pair query(self.query.kind, self.query.arguments);
                     return self.kind == Question::Kind::query ? std::optional(query)
                                                               : std::nullopt;
                   })
      .def_prop_ro("file", [](const Question& self) { return self.file.get(); })
      .def_ro("batch", &Question::batch)
      .def_ro("sample", &Question::sample);
  nb::class_<Batch>(module, "Batch")
      .def_ro("number", &Batch::number)
      .def_ro("count", &Batch::count)
      .def_ro("error", &Batch::error, nb::rv_policy::copy)
      .def_ro("skipped", &Batch::skipped, nb::rv_policy::copy)
      .def_ro("fallbacks", &Batch::fallbacks)
      .def_ro("stream_before", &Batch::stream_before)
      .def_ro("stream_after", &Batch::stream_after)
      .def("release_images", [](Batch& self, std::size_t view, int channels, ElementType type) {
        auto& [lease, size] = self.views.at(view);
        if (!lease) throw nb::value_error("these images have been released");
        const std::array<std::int64_t, 4> shape{static_cast<std::int64_t>(self.count), channels,
                                                size.height, size.width};
        return to_dlpack(Field(std::exchange(lease, {})), shape, type);
      });
}

}  // namespace

std::string encode_path(nb::handle path, const std::string& directory) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) == 0) {
    PyErr_Clear();
    return {};
  }
  const auto bytes = nb::steal<nb::bytes>(encoded);
  std::string name(bytes.c_str(), bytes.size());
  if (!name.empty() && name.front() != '/') name.insert(0, directory);
  return name;
}

void bind_pipeline(nb::module_& module) {
  bind_values(module);
  module.def("decode", decode_whole);
  nb::class_<Pipeline>(module, "Pipeline")
      .def(
          "__init__",
          [](Pipeline* self, const SharedRing& ring, std::vector<Stream> streams, int threads,
             std::size_t depth, bool skip_errors, DecoderLimits limits) {
            new (self) Pipeline({threads, depth, skip_errors}, {std::move(limits)},
                                std::move(streams), ring.ring);
          },
          "ring"_a, "streams"_a, "threads"_a, "depth"_a, "skip_errors"_a, "limits"_a)
      .def(
          "set_cache",
          [](Pipeline& self, const SharedCache* cache) { self.set_cache(cache_of(cache)); },
          nb::arg().none())
      .def("submit", submit)
      .def("submitted", &Pipeline::submitted)
      .def("pending", &Pipeline::pending)
      .def("wait", &Pipeline::wait, nb::call_guard<WithoutGil>())
      .def("take", &Pipeline::take)
      .def("set_stream", &Pipeline::set_stream)
      .def("unclaimed_questions", &Pipeline::unclaimed_questions)
      .def("next_question", &Pipeline::next_question, nb::call_guard<WithoutGil>())
      .def("answer_pixels", answer_pixels)
      .def("answer_undecodable",
           [](Pipeline& self, const Question& question) { self.answer_decode(question, nullptr); })
      .def("answer_query", &Pipeline::answer_query)
      .def("collect_seconds", [](Pipeline& self) { return collect_seconds(self.times()); })
      .def("collect_locked_seconds",
           [](Pipeline& self) { return to_seconds(self.times().locked.exchange(0)); })
      .def("close", &Pipeline::close, nb::call_guard<WithoutGil>());
}

}  // namespace ringloader::python
