#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "augment/chain.h"
#include "pipeline/image_reader.h"
#include "ring/ring.h"

namespace ringloader::net {
class Download;
}

namespace ringloader::python {

namespace nb = nanobind;

// A shared_ptr that nanobind made would take the GIL when the graph's threads drop it.
struct SharedRing {
  std::shared_ptr<Ring> ring = std::make_shared<Ring>();
};
struct SharedChain {
  std::shared_ptr<const Chain> chain;
};
struct SharedDownload {
  std::shared_ptr<net::Download> download;
};
struct SharedCache {
  std::shared_ptr<ImageCache> cache;
};

inline std::shared_ptr<ImageCache> cache_of(const SharedCache* shared) {
  return shared != nullptr ? shared->cache : nullptr;
}

void bind_cache(nb::module_& module);
void bind_chain(nb::module_& module);
void bind_containers(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_deferred(nb::module_& module);
void bind_gather(nb::module_& module);
void bind_items(nb::module_& module);
void bind_net(nb::module_& module);
void bind_palette(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_ring(nb::module_& module);
void bind_script(nb::module_& module);
void bind_transforms(nb::module_& module);

/// Takes over what a function of Python's C API has returned, or throws its error.
inline nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

inline bool is_sequence(PyObject* object) {
  return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

inline double to_seconds(std::int64_t nanoseconds) {
  return 1e-9 * static_cast<double>(nanoseconds);
}

/// Seconds of reading, decoding and augmenting since the last call.
inline nb::tuple collect_seconds(StageTimes& times) {
  return nb::make_tuple(to_seconds(times.read.exchange(0)), to_seconds(times.decode.exchange(0)),
                        to_seconds(times.augment.exchange(0)));
}

/// `function` takes a query's kind and arguments. The result takes the GIL to call it.
TorchMath torch_math_of(nb::handle function);

/// Takes what `open` takes. A name that cannot be encoded becomes one that cannot be opened, so
/// that the fallback decoder reports it.
std::string encode_path(nb::handle path, const std::string& directory = {});

inline std::span<const std::uint8_t> as_span(const nb::bytes& bytes) {
  return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

/// Releases the GIL. Unlike nanobind's guard it is safe on a daemon thread while Python exits:
/// Python then ends the thread by unwinding it, which would abort the process from here.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace ringloader::python
