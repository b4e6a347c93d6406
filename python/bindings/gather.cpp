#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <sstream>
#include <variant>

#include "bindings.h"
#include "borrowed.h"
#include "capsule.h"
#include "io/digest.h"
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
  Array(nb::handle object, ElementType element_type, bool wraps, bool is_mapped,
        bool is_in_snapshot)
      : memory(object, PyBUF_STRIDES),
        rows(rows_of(memory.view())),
        type(element_type),
        wrap(wraps),
        mapped(is_mapped),
        in_snapshot(is_in_snapshot) {
    if (type.second != 8 * memory.view().itemsize) throw nb::type_error("wrong element type");
  }

  [[nodiscard]] std::vector<std::int64_t> resolve(nb::handle indices) const {
    std::vector<std::int64_t> resolved = to_indices(indices);
    rows.resolve(resolved, wrap);
    return resolved;
  }

  [[nodiscard]] bool is_slow(std::size_t count) const {
    return mapped || in_snapshot || count * rows.row_bytes() >= Pool::kWorthAThread;
  }

  /// On this thread.
  [[nodiscard]] nb::object gather(std::span<std::int64_t> wanted, Ring& ring) const {
    rows.resolve(wanted, wrap);
    Field field(wanted.size(), rows.row_bytes(), ring);
    rows.gather(wanted, field.data());
    field.hand_over();
    boost::container::small_vector<std::int64_t, 5> shape{std::ssize(wanted)};
    for (const Dimension dimension : rows.row_dimensions()) shape.push_back(dimension.length);
    return to_dlpack(std::move(field), {shape.data(), shape.size()}, type);
  }

  Borrowed memory;
  Rows rows;
  ElementType type;
  bool wrap;
  bool mapped;
  bool in_snapshot;  ///< If so, its memory in this process may be gone.
};

struct Pending {
  nb::object sources;  // Declared first, so that they outlive the work.
  MemoryBatch batch;
  ElementType type;
  bool is_slow;

  nb::object finish() {
    if (is_slow) {
      const WithoutGil unlocked;
      batch.work.finish();
    } else {
      batch.work.finish();
    }
    batch.field.hand_over();
    return to_dlpack(batch.field, batch.shape, type);
  }
};

/// All fields of a batch. Each is under way, or is a capsule already.
struct PendingFields {
  PendingFields() = default;
  PendingFields(PendingFields&&) = default;

  nb::list finish(nb::handle from_capsule) {
    for (auto& field : fields) {  // Others are at the slow ones meanwhile.
      if (auto* pending = std::get_if<Pending>(&field); pending != nullptr && !pending->is_slow) {
        pending->batch.work.finish();
      }
    }
    nb::list tensors;
    for (auto& field : fields) {
      auto* const pending = std::get_if<Pending>(&field);
      tensors.append(
          from_capsule(pending != nullptr ? pending->finish() : std::get<nb::object>(field)));
    }
    return tensors;
  }

  std::vector<std::variant<Pending, nb::object>> fields;
};

/// It does not keep the child from leaving.
struct KeptSnapshot {
  std::shared_ptr<Snapshot> snapshot;
};

struct PendingImages {
  nb::object sources;  // Likewise.
  ImageBatch batch;

  nb::object finish(std::size_t view, ElementType type) {
    {
      const WithoutGil unlocked;
      batch.await_sources();  // Here, where Ctrl-C is noticed.
      batch.work.finish();
    }
    batch.views.at(view).hand_over();
    return to_dlpack(batch.views[view], batch.shapes[view], type);
  }
};

struct Gatherer {
  Gatherer(const SharedRing& shared, int helpers, int count)
      : ring(shared.ring), pool(std::make_shared<Pool>(helpers, count)), threads(count) {}

  /// One that also reads arrays as they are now. It uses the `earlier` snapshot if that holds the
  /// same in the `ranges`, each of which is an address and a size.
  [[nodiscard]] Gatherer with_snapshot(
      const KeptSnapshot* earlier,
      const std::vector<std::pair<std::uintptr_t, std::size_t>>& ranges, double timeout) const {
    Ranges spans;
    for (const auto& [address, size] : ranges) {
      spans.emplace_back(std::bit_cast<const std::byte*>(address), size);
    }
    Gatherer copy = *this;
    copy.snapshot = earlier != nullptr ? earlier->snapshot->use_again(spans, *pool) : nullptr;
    if (!copy.snapshot) copy.snapshot = Snapshot::take(ring, threads);
    copy.snapshot->while_waiting([timeout](double seconds) {
      if (PyGILState_GetThisThreadState() == nullptr) return;  // It is a thread of the pool.
      if (timeout > 0 && seconds > timeout) {
        std::ostringstream message;
        message << "DataLoader timed out after " << timeout << " seconds";
        throw std::runtime_error(message.str());
      }
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    });
    return copy;
  }

  [[nodiscard]] const Snapshot::Use& current_snapshot() const {
    if (!snapshot) throw nb::value_error("this gatherer has no snapshot");
    return snapshot;
  }

  [[nodiscard]] Pending start(nb::pointer_and_handle<Array> given, nb::handle indices) const {
    const Array& array = *given.p;
    std::vector<std::int64_t> rows = array.resolve(indices);
    const bool is_slow = array.is_slow(rows.size());
    return {nb::borrow(given.h),
            array.in_snapshot
                ? start_gather(array.rows, rows, current_snapshot(), *ring, *pool)
                : start_gather(array.rows, std::move(rows), array.mapped, *ring, *pool),
            array.type, is_slow};
  }

  /// A whole batch in one call. None in place of an array stands for the indices themselves.
  [[nodiscard]] PendingFields start_each(const nb::tuple& arrays, nb::handle indices) const {
    PendingFields batch;
    batch.fields.reserve(arrays.size());
    for (const nb::handle array : arrays) {
      if (array.is_none()) {
        batch.fields.emplace_back(copy_of(indices));
      } else {
        batch.fields.emplace_back(start({nb::cast<Array*>(array), array}, indices));
      }
    }
    return batch;
  }

  /// Likewise, but it waits. A small batch then needs none of what threads would share.
  [[nodiscard]] nb::list take_each(const nb::tuple& arrays, nb::handle indices,
                                   nb::handle from_capsule) const {
    const std::vector<std::int64_t> given = to_indices(indices);
    boost::container::small_vector<const Array*, 8> sources;
    for (const nb::handle array : arrays) {
      const Array* source = sources.emplace_back(nb::cast<const Array*>(array));
      if (source != nullptr && source->is_slow(given.size())) {
        return start_each(arrays, indices).finish(from_capsule);
      }
    }
    nb::list tensors;
    std::vector<std::int64_t> rows;
    for (const Array* source : sources) {
      tensors.append(
          from_capsule(source != nullptr ? source->gather(rows = given, *ring) : copy_of(indices)));
    }
    return tensors;
  }

  /// Stacks dense arrays of one shape that lie at these addresses in the snapshot.
  [[nodiscard]] nb::object stack_at(const std::vector<std::int64_t>& addresses,
                                    const std::vector<std::int64_t>& shape,
                                    ElementType type) const {
    const std::int64_t lowest = std::ranges::min(addresses);
    std::vector<std::int64_t> rows = addresses;
    for (std::int64_t& row : rows) row -= lowest;
    std::vector<Dimension> dimensions(shape.size() + 1, {std::ranges::max(rows) + 1, 1});
    for (std::int64_t axis = std::ssize(shape), stride = type.second / 8; axis > 0; --axis) {
      dimensions[axis] = {shape[axis - 1], stride};
      stride *= shape[axis - 1];
    }
    const Rows source(std::bit_cast<const std::byte*>(lowest), dimensions, type.second / 8);
    return Pending{{}, start_gather(source, rows, current_snapshot(), *ring, *pool), type, true}
        .finish();
  }

  /// Dense copies of arrays in the snapshot. Each is an address, an element's size, a shape and
  /// strides in bytes.
  using Numbers = std::vector<std::int64_t>;
  [[nodiscard]] nb::list read(
      const std::vector<std::tuple<std::uintptr_t, std::size_t, Numbers, Numbers>>& arrays) const {
    static constexpr std::array<std::int64_t, 1> kOnlyRow{};
    std::vector<Rows> sources;
    std::vector<Snapshot::Wanted> parts;
    sources.reserve(arrays.size());
    for (const auto& [address, element_size, shape, strides] : arrays) {
      std::vector<Dimension> dimensions{{1, 0}};
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        dimensions.push_back({shape[axis], strides.at(axis)});
      }
      sources.emplace_back(std::bit_cast<const std::byte*>(address), dimensions, element_size);
      parts.push_back({&sources.back(), kOnlyRow});
    }
    const Snapshot::Use use = current_snapshot();
    Snapshot::Gathering gathering;
    {
      const WithoutGil unlocked;
      use->wait(gathering = use->start(parts));
    }
    nb::list copies;
    const std::byte* place = gathering.slot.bytes().data();
    for (const Rows& source : sources) {
      copies.append(
          nb::bytearray(std::exchange(place, place + source.row_bytes()), source.row_bytes()));
    }
    return copies;
  }

  [[nodiscard]] nb::object copy_of(nb::handle indices) const {
    const std::vector<std::int64_t> values = to_indices(indices);
    const Field field(values.size() * sizeof(std::int64_t), *ring);
    std::ranges::copy(values, reinterpret_cast<std::int64_t*>(field.data()));
    field.hand_over();
    const std::array shape{static_cast<std::int64_t>(values.size())};
    return to_dlpack(field, shape, {kDLInt, 64});
  }

  /// To tell a change by it reads half as much as to compare with a copy.
  [[nodiscard]] nb::bytes digest(nb::handle memory) const {
    const Borrowed borrowed(memory, PyBUF_SIMPLE);
    const std::span all(static_cast<const std::byte*>(borrowed.view().buf),
                        static_cast<std::size_t>(borrowed.view().len));
    constexpr std::size_t kPart = std::size_t{256} << 10;
    boost::container::small_vector<Digest, 4> parts(all.size() / kPart + 1);
    const auto hash = [&](std::size_t begin, std::size_t end, Scratch&) {
      for (std::size_t at = begin * kPart; begin < end; ++begin, at += kPart) {
        parts[begin] = digest_of(all.subspan(at, std::min(kPart, all.size() - at)));
      }
    };
    if (parts.size() == 1) {
      parts[0] = digest_of(all);
    } else {
      pool->start({parts.size(), kPart, hash}).finish();
    }
    return nb::bytes(parts.data(), parts.size() * sizeof(Digest));
  }

  /// Each share is an array, a chain, rows of the array, and their places in the batch or None.
  std::optional<PendingImages> augment(const nb::tuple& shares, std::size_t count, Stream& stream,
                                       nb::handle torch_math) const {
    std::vector<ArrayImage> images(count);
    Snapshot::Use use;
    for (const nb::handle share : shares) {
      const Array& array = *nb::cast<const Array*>(share[0]);
      const Chain* chain = nb::cast<const SharedChain&>(share[1]).chain.get();
      const std::vector<std::int64_t> rows = array.resolve(share[2]);
      if (array.in_snapshot) use = current_snapshot();
      const auto places = share[3].is_none() ? std::vector<std::int64_t>() : to_indices(share[3]);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        images.at(places.empty() ? i : places.at(i)) = {&array.rows, rows[i], chain,
                                                        array.in_snapshot};
      }
    }
    if (count == 0 || std::ranges::count(images, nullptr, &ArrayImage::source) > 0) {
      throw nb::value_error("the shares do not fill the batch");
    }
    try {
      return PendingImages{shares, start_images(std::move(images), stream,
                                                torch_math_of(torch_math), *ring, *pool, use)};
    } catch (const UnsuitableImage&) {
      return std::nullopt;
    } catch (const DegenerateImage&) {
      return std::nullopt;
    }
  }

  std::shared_ptr<Ring> ring;
  std::shared_ptr<Pool> pool;
  int threads;
  Snapshot::Use snapshot;
};

}  // namespace

void bind_gather(nb::module_& module) {
  module.attr("SMALLEST_IN_RING") = Field::kSmallestInRing;
  module.attr("WORTH_A_THREAD") = Pool::kWorthAThread;
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, ElementType, bool, bool, bool>(), "array"_a, "element_type"_a,
           "wraps"_a, "mapped"_a, "in_snapshot"_a = false);
  nb::class_<Pending>(module, "Pending").def("finish", &Pending::finish);
  nb::class_<PendingFields>(module, "PendingFields").def("finish", &PendingFields::finish);
  nb::class_<PendingImages>(module, "PendingImages").def("finish", &PendingImages::finish);
  nb::class_<KeptSnapshot>(module, "KeptSnapshot")
      .def("__init__", [](KeptSnapshot* self, const Gatherer& of) {
        new (self) KeptSnapshot{of.current_snapshot()->shared_from_this()};
      });
  nb::class_<Gatherer>(module, "Gatherer")
      .def(nb::init<const SharedRing&, int, int>())
      .def_prop_ro("ring", [](const Gatherer& self) { return SharedRing{self.ring}; })
      .def("with_snapshot", &Gatherer::with_snapshot, nb::arg().none(), nb::arg(), nb::arg())
      .def("drop_snapshot", [](Gatherer& self) { self.snapshot.reset(); })
      .def("start", &Gatherer::start)
      .def("take", [](const Gatherer& self, nb::pointer_and_handle<Array> array,
                      nb::handle indices) { return self.start(array, indices).finish(); })
      .def("start_each", &Gatherer::start_each)
      .def("take_each", &Gatherer::take_each)
      .def("stack_at", &Gatherer::stack_at)
      .def("read", &Gatherer::read)
      .def("digest", &Gatherer::digest)
      .def("collect_seconds", [](Gatherer& self) { return to_seconds(self.pool->collect_time()); })
      .def("augment", &Gatherer::augment);
}

}  // namespace ringloader::python
