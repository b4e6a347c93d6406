#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "image/targets.h"
#include "io/machine_share.h"
#include "net/url.h"

NB_MODULE(_core, module) {             // NOLINT(performance-unnecessary-value-param)
  nanobind::set_leak_warnings(false);  // Daemon threads and forked children keep objects for good.
  ringloader::python::bind_ring(module);
  ringloader::python::bind_transforms(module);
  ringloader::python::bind_chain(module);
  ringloader::python::bind_cache(module);
  ringloader::python::bind_net(module);
  ringloader::python::bind_pipeline(module);
  ringloader::python::bind_gather(module);
  ringloader::python::bind_containers(module);
  ringloader::python::bind_guards(module);
  ringloader::python::bind_items(module);
  ringloader::python::bind_script(module);
  ringloader::python::bind_deferred(module);
  ringloader::python::bind_palette(module);
  module.def("default_thread_count", ringloader::default_thread_count);
  module.def("note_ranks", ringloader::note_ranks);
  module.def("time_locks", [](bool is_on) { ringloader::StageTimes::times_locks = is_on; });
  module.def("vector_targets", ringloader::vector_targets);
  module.def("decoder_versions", ringloader::decoder_versions);
  module.def("network_versions", ringloader::net::network_versions);
  module.def("do_without_own_decoder",
             [](bool is_off) { ringloader::without_own_decoder = is_off; });
  module.def("force_vector_target", ringloader::force_vector_target);
}
