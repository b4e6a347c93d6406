#include <nanobind/stl/chrono.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "borrowed.h"
#include "io/tar.h"
#include "net/listing.h"
#include "net/url.h"

namespace ringloader::python {
namespace {

using namespace net;

struct SharedStorage {
  std::shared_ptr<Storage> storage;
};
struct SharedDownloads {
  std::shared_ptr<Downloads> queue;
};

/// A server's words need not be UTF-8.
nb::object text_of(const std::string& bytes) {
  PyObject* const text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

nb::object path_of(const std::string& bytes) {
  PyObject* const text = PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes));
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

nb::list members_in(TarReader& reader, nb::handle chunk) {
  const Borrowed memory(chunk, PyBUF_C_CONTIGUOUS);
  std::span input(static_cast<const std::uint8_t*>(memory.view().buf), memory.view().len);
  nb::list members;
  try {
    while (const auto member = reader.next(input)) {
      const nb::bytes contents(member->contents.data(), member->contents.size());
      members.append(nb::make_tuple(path_of(member->name),
                                    member->target.empty() ? nb::object(contents) : nb::none(),
                                    path_of(member->target), member->offset));
    }
  } catch (const BadArchive& error) {
    members.append(text_of(error.what()));
  }
  return members;
}

void bind_responses(nb::module_& module) {
  nb::enum_<Problem::Kind>(module, "ProblemKind")
      .value("missing", Problem::Kind::missing)
      .value("forbidden", Problem::Kind::forbidden)
      .value("unreachable", Problem::Kind::unreachable)
      .value("timed_out", Problem::Kind::timed_out)
      .value("other", Problem::Kind::other);
  nb::class_<Problem>(module, "Problem")
      .def_ro("kind", &Problem::kind)
      .def_prop_ro("cause", [](const Problem& self) { return text_of(self.cause); });
  nb::class_<Response>(module, "Response")
      .def_ro("problem", &Response::problem, nb::rv_policy::copy)
      .def_ro("total", &Response::total)
      .def_prop_ro("validator", [](const Response& self) { return text_of(self.validator); })
      .def("body", [](const Response& self) {
        return nb::bytes(self.body.bytes().data(), self.body.bytes().size());
      });
  nb::class_<SharedDownload>(module, "Download")
      .def(
          "wait",
          [](const SharedDownload& self, std::chrono::nanoseconds timeout) {
            return self.download->wait(timeout);
          },
          nb::call_guard<WithoutGil>())
      .def("take", [](const SharedDownload& self) { return self.download->take(); });
}

void bind_storage(nb::module_& module) {
  nb::class_<SharedStorage>(module, "Storage")
      .def("__init__",
           [](SharedStorage* self, std::string endpoint, std::string region, nb::handle ca_bundle,
              std::vector<std::string> headers, double timeout, double deadline, int retries,
              std::size_t max_bytes, std::size_t buffer_bytes, nb::handle cache_dir,
              std::uint64_t cache_bytes, std::int64_t began, nb::handle ca_folder,
              const std::string& addressing_style, bool requester_pays) {
             new (self) SharedStorage{std::make_shared<Storage>(
                 Settings{std::move(endpoint), std::move(region), encode_path(ca_bundle),
                          std::move(headers), timeout, deadline, retries, max_bytes, buffer_bytes,
                          encode_path(cache_dir), cache_bytes, began, encode_path(ca_folder),
                          addressing_named(addressing_style), requester_pays})};
           })
      .def("set_credentials",
           [](const SharedStorage& self, std::string key, std::string secret, std::string token) {
             self.storage->set_credentials({std::move(key), std::move(secret), std::move(token)});
           })
      .def("has_stale_credentials",
           [](const SharedStorage& self) { return self.storage->has_stale_credentials(); });
  nb::class_<SharedDownloads>(module, "Downloads")
      .def("__init__",
           [](SharedDownloads* self, const SharedStorage& shared) {
             new (self) SharedDownloads{std::make_shared<Downloads>(shared.storage)};
           })
      .def(
          "add",
          [](const SharedDownloads& self, nb::handle url, std::uint64_t offset,
             std::uint64_t length, const Response* like) {
            const std::string redirect = like != nullptr ? like->redirect : "";
            return SharedDownload{
                self.queue->add({encode_path(url), offset, length, {}, redirect})};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg("like") = nb::none())
      .def("appetite", [](const SharedDownloads& self) { return self.queue->appetite(); });
  nb::class_<S3Listing>(module, "S3Listing")
      .def("__init__",
           [](S3Listing* self, const SharedStorage& shared, nb::handle root) {
             new (self) S3Listing(shared.storage, encode_path(root));
           })
      .def("advance", &S3Listing::advance, nb::call_guard<WithoutGil>())
      .def_ro("problem", &S3Listing::problem, nb::rv_policy::copy)
      .def("progress",
           [](const S3Listing& self) {
             return nb::make_tuple(self.folders_done, self.folders.size(), self.files_found);
           })
      .def("folders", [](const S3Listing& self) {
        nb::dict folders;
        for (const auto& [name, urls] : self.folders) {
          nb::list files;
          for (const std::string& url : urls) files.append(path_of(url));
          folders[path_of(name)] = files;
        }
        return folders;
      });
}

}  // namespace

void bind_net(nb::module_& module) {
  bind_responses(module);
  bind_storage(module);
  module.def("redacted", [](nb::handle url) { return text_of(redacted(encode_path(url))); });
  nb::class_<TarReader>(module, "TarReader")
      .def(nb::init<std::uint64_t, std::uint64_t>())
      .def("members_in", members_in)
      .def("flaw_at_end", [](const TarReader& self) -> nb::object {
        try {
          self.finish();
        } catch (const BadArchive& error) {
          return text_of(error.what());
        }
        return nb::none();
      });
}

}  // namespace ringloader::python
