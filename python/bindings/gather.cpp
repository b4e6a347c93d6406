#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "bindings.h"
#include "borrowed.h"
#include "dlpack.h"
#include "pipeline/memory_batch.h"

namespace ringloader::python {
namespace {

using namespace nb::literals;

Rows rows_of(const Py_buffer& view) {
  boost::container::small_vector<Dimension, 5> dimensions;
  for (int axis = 0; axis < view.ndim; ++axis) {
    dimensions.push_back({view.shape[axis], view.strides[axis]});
  }
  return {static_cast<const std::byte*>(view.buf),
          {dimensions.data(), dimensions.size()},
          static_cast<std::size_t>(view.itemsize)};
}

struct Array {
  Array(nb::handle object, ElementType element_type, bool wraps, bool is_mapped)
      : memory(object, PyBUF_STRIDES),
        rows(rows_of(memory.view())),
        type(element_type),
        wrap(wraps),
        mapped(is_mapped) {
    if (type.second != 8 * memory.view().itemsize) throw nb::type_error("wrong element type");
  }

  [[nodiscard]] std::vector<std::int64_t> resolve(nb::handle indices) const {
    std::vector<std::int64_t> resolved = to_indices(indices);
    rows.resolve(resolved, wrap);
    return resolved;
  }

  Borrowed memory;
  Rows rows;
  ElementType type;
  bool wrap;
  bool mapped;
};

struct Pending {
  nb::object sources;  // Declared first, so that they outlive the work.
  MemoryBatch batch;
  ElementType type;
};

struct PendingImages {
  nb::object sources;  // Likewise.
  ImageBatch batch;

  nb::object finish(std::size_t view, ElementType type) {
    {
      const WithoutGil unlocked;
      batch.work.finish();
    }
    batch.views.at(view).hand_over();
    return to_dlpack(batch.views[view], batch.shapes[view], type);
  }
};

nb::object finish(MemoryBatch& batch, ElementType type, bool worth_unlocking) {
  if (worth_unlocking) {
    const WithoutGil unlocked;
    batch.work.finish();
  } else {
    batch.work.finish();
  }
  batch.field.hand_over();
  return to_dlpack(batch.field, batch.shape, type);
}

struct Gatherer {
  Gatherer(const SharedRing& shared, int threads) : ring(shared.ring), pool(threads) {}

  Pending start(nb::pointer_and_handle<Array> array, nb::handle indices) {
    return {nb::borrow(array.h),
            start_gather(array.p->rows, array.p->resolve(indices), array.p->mapped, *ring, pool),
            array.p->type};
  }

  nb::object take(const Array& array, nb::handle indices) {
    MemoryBatch batch = start_gather(array.rows, array.resolve(indices), array.mapped, *ring, pool);
    const bool slow =
        array.mapped || batch.shape[0] * array.rows.row_bytes() >= Pool::kWorthAThread;
    return finish(batch, array.type, slow);
  }

  /// A whole batch in one call. None in place of an array stands for the indices themselves.
  nb::list take_each(const nb::tuple& arrays, nb::handle indices, nb::handle from_capsule) {
    // Threads begin on the large fields, while this one gathers the small.
    std::vector<std::optional<MemoryBatch>> large(arrays.size());
    std::vector<nb::object> capsules(arrays.size());
    const auto array_at = [&](std::size_t at) { return nb::cast<const Array*>(arrays[at]); };
    const std::size_t count = nb::len(indices);
    for (std::size_t at = 0; at < arrays.size(); ++at) {
      const Array* array = array_at(at);
      if (array == nullptr || count * array->rows.row_bytes() < Pool::kWorthAThread) continue;
      large[at].emplace(
          start_gather(array->rows, array->resolve(indices), array->mapped, *ring, pool));
    }
    for (std::size_t at = 0; at < arrays.size(); ++at) {
      if (large[at]) continue;
      capsules[at] = array_at(at) == nullptr ? copy_of(indices) : take(*array_at(at), indices);
    }
    nb::list fields;
    for (std::size_t at = 0; at < arrays.size(); ++at) {
      if (auto& batch = large[at]) capsules[at] = finish(*batch, array_at(at)->type, true);
      fields.append(from_capsule(capsules[at]));
    }
    return fields;
  }

  [[nodiscard]] nb::object copy_of(nb::handle indices) const {
    const std::vector<std::int64_t> values = to_indices(indices);
    const Field field(values.size() * sizeof(std::int64_t), *ring);
    std::ranges::copy(values, reinterpret_cast<std::int64_t*>(field.data()));
    field.hand_over();
    const std::array shape{static_cast<std::int64_t>(values.size())};
    return to_dlpack(field, shape, {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int), 64});
  }

  bool same_bytes(nb::handle first, nb::handle second) {
    const Borrowed left(first, PyBUF_SIMPLE);
    const Borrowed right(second, PyBUF_SIMPLE);
    if (left.view().len != right.view().len) return false;
    std::atomic<bool> same = true;
    const auto compare = [&](std::size_t begin, std::size_t end, Scratch&) {
      const auto at = [=](const Borrowed& side) {
        return static_cast<const std::byte*>(side.view().buf) + begin;
      };
      if (same && std::memcmp(at(left), at(right), end - begin) != 0) same = false;
    };
    pool.start({static_cast<std::size_t>(left.view().len), 1, compare}).finish();
    return same;
  }

  /// Each share is an array, a chain, rows of the array, and their places in the batch or None.
  std::optional<PendingImages> augment(const nb::tuple& shares, std::size_t count, Stream& stream,
                                       nb::handle oracle) {
    std::vector<ArrayImage> images(count);
    for (const nb::handle share : shares) {
      const Array& array = *nb::cast<const Array*>(share[0]);
      const Chain* chain = nb::cast<const SharedChain&>(share[1]).chain.get();
      const std::vector<std::int64_t> rows = array.resolve(share[2]);
      const auto places = share[3].is_none() ? std::vector<std::int64_t>() : to_indices(share[3]);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        images.at(places.empty() ? i : places.at(i)) = {&array.rows, rows[i], chain};
      }
    }
    if (count == 0 || std::ranges::count(images, nullptr, &ArrayImage::source) > 0) {
      throw nb::value_error("the shares do not fill the batch");
    }
    try {
      return PendingImages{shares,
                           start_images(std::move(images), stream, oracle_of(oracle), *ring, pool)};
    } catch (const UnsuitableImage&) {
      return std::nullopt;
    } catch (const DegenerateImage&) {
      return std::nullopt;
    }
  }

  std::shared_ptr<Ring> ring;
  Pool pool;
};

}  // namespace

void bind_gather(nb::module_& module) {
  module.attr("SMALLEST_IN_RING") = Field::kSmallestInRing;
  module.attr("WORTH_A_THREAD") = Pool::kWorthAThread;
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, ElementType, bool, bool>(), "array"_a, "element_type"_a, "wraps"_a,
           "mapped"_a);
  nb::class_<Pending>(module, "Pending").def("finish", [](Pending& self) {
    return finish(self.batch, self.type, true);
  });
  nb::class_<PendingImages>(module, "PendingImages").def("finish", &PendingImages::finish);
  nb::class_<Gatherer>(module, "Gatherer")
      .def(nb::init<const SharedRing&, int>())
      .def_prop_ro("ring", [](const Gatherer& self) { return SharedRing{self.ring}; })
      .def("start", &Gatherer::start)
      .def("take", &Gatherer::take)
      .def("take_each", &Gatherer::take_each)
      .def("same_bytes", &Gatherer::same_bytes)
      .def("collect_seconds", [](Gatherer& self) { return to_seconds(self.pool.collect_time()); })
      .def("augment", &Gatherer::augment);
}

}  // namespace ringloader::python
