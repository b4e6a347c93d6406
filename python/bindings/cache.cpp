#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <ranges>

#include "bindings.h"
#include "cache/cache_keeper.h"
#include "io/prefetch.h"

namespace ringloader::python {
namespace {

/// Returns for how many of the indices the files are known.
std::size_t prefetch_files_of(const SharedCache& self, const std::vector<std::int64_t>& indices) {
  std::vector<std::string> paths;
  std::size_t known = 0;
  for (const std::int64_t index : indices) {
    const std::string_view files = self.cache->files_of(index);
    known += files.empty() ? 0 : 1;
    for (const auto path : std::views::split(files, '\0'))
      paths.emplace_back(path.begin(), path.end());
  }
  if (!paths.empty()) prefetch_files(std::move(paths));
  return known;
}

}  // namespace

void bind_cache(nb::module_& module) {
  nb::enum_<CacheMode>(module, "CacheMode")
      .value("auto", CacheMode::automatic)
      .value("indices", CacheMode::index)
      .value("pixels", CacheMode::pixels);
  nb::enum_<CacheScope>(module, "CacheScope")
      .value("process", CacheScope::process)
      .value("job", CacheScope::job)
      .value("user", CacheScope::user);
  nb::class_<SharedCache>(module, "ImageCache")
      .def("__init__",
           [](SharedCache* self, int descriptor, CacheMode mode, std::size_t files,
              std::size_t account, const nb::bytes& folder) {
             new (self) SharedCache{std::make_shared<ImageCache>(
                 std::make_shared<CacheMemory>(descriptor),
                 ImageCache::Terms{mode, files, account, encode_path(folder)})};
           })
      .def("prefetch_files_of", prefetch_files_of)
      .def("note_files_of",
           [](const SharedCache& self, std::int64_t index, const nb::bytes& paths) {
             self.cache->note_files_of(index, {paths.c_str(), paths.size()});
           })
      .def("descriptor", [](const SharedCache& self) { return self.cache->descriptor(); })
      .def("terms", [](const SharedCache& self) {
        const auto& [mode, files, account, folder] = self.cache->terms();
        return nb::make_tuple(mode, files, account, nb::bytes(folder.data(), folder.size()));
      });
  nb::class_<CacheKeeper>(module, "CacheKeeper")
      .def(
          "__init__",
          [](CacheKeeper* self, CacheMode mode, std::optional<std::size_t> bytes, CacheScope scope,
             const nb::bytes& folder) {
            const std::string path = encode_path(folder);
            if (!path.empty()) private_folder("index_dir", path);
            new (self) CacheKeeper({mode, bytes, scope, path});
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("for_epoch",
           [](CacheKeeper& self, std::size_t files) {
             SharedCache shared{self.for_epoch(files)};
             if (!shared.cache) return std::optional<SharedCache>();
             const WithoutGil unlocked;
             shared.cache->read_index_folder();
             return std::optional(shared);
           })
      .def("usage", [](const CacheKeeper& self) {
        const CacheKeeper::Usage usage = self.usage();
        return nb::make_tuple(usage.bytes, usage.capacity, usage.hits, usage.is_cut_off);
      });
}

}  // namespace ringloader::python
