#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "cache/cache_keeper.h"

namespace ringloader::python {

void bind_cache(nb::module_& module) {
  nb::enum_<CacheMode>(module, "CacheMode")
      .value("auto", CacheMode::automatic)
      .value("indices", CacheMode::index)
      .value("pixels", CacheMode::pixels);
  nb::class_<SharedCache>(module, "ImageCache")
      .def("__init__",
           [](SharedCache* self, int descriptor, CacheMode mode, std::size_t files,
              std::size_t account) {
             new (self)
                 SharedCache{std::make_shared<ImageCache>(std::make_shared<CacheMemory>(descriptor),
                                                          ImageCache::Terms{mode, files, account})};
           })
      .def("descriptor", [](const SharedCache& self) { return self.cache->descriptor(); })
      .def("terms", [](const SharedCache& self) {
        const ImageCache::Terms terms = self.cache->terms();
        return nb::make_tuple(terms.mode, terms.files, terms.account);
      });
  nb::class_<CacheKeeper>(module, "CacheKeeper")
      .def(nb::init<CacheMode, std::optional<std::size_t>>(), nb::arg(), nb::arg().none())
      .def("for_epoch",
           [](CacheKeeper& self, std::size_t files) {
             SharedCache shared{self.for_epoch(files)};
             return shared.cache ? std::optional(shared) : std::nullopt;
           })
      .def("usage", [](const CacheKeeper& self) {
        const CacheKeeper::Usage usage = self.usage();
        return nb::make_tuple(usage.bytes, usage.capacity, usage.hits);
      });
}

}  // namespace ringloader::python
