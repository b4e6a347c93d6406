#include "machine.h"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cstring>

#include "collate.h"

namespace ringloader::python::script {
namespace {

constexpr int kDeepest = 64;
constexpr int kMostLessons = 24;
constexpr std::int64_t kFewestReviewed = 16;
constexpr unsigned kJumpsBetweenSignals = 4096;

/// A loose view would have had to become real.
struct LooseStrides : std::exception {};

template <int kHow>
PyObject* compare(PyObject* left, PyObject* right) {
  return PyObject_RichCompare(left, right, kHow);
}

/// In the order of `Arithmetic`.
constexpr std::array kArithmetic{PyNumber_Add,        PyNumber_Subtract,    PyNumber_Multiply,
                                 PyNumber_TrueDivide, PyNumber_FloorDivide, PyNumber_Remainder,
                                 compare<Py_EQ>,      compare<Py_NE>,       compare<Py_LT>,
                                 compare<Py_LE>,      compare<Py_GT>,       compare<Py_GE>};

bool is_number(PyObject* object) { return PyLong_CheckExact(object) || PyFloat_CheckExact(object); }

/// The traceback has no frame of the user's code. Python 3.10 keeps such a note without showing it.
void note_place(nb::handle error, nb::handle place) {
  if (nb::len(place) == 0 || nb::hasattr(error, "__notes__")) return;
  nb::list notes;
  notes.append(nb::str("Raised by the script for: {}").format(place));
  error.attr("__notes__") = notes;
}

bool is_inert(PyObject* object) {
  return is_sequence(object) || PyLong_CheckExact(object) || PyDict_CheckExact(object) ||
         PyUnicode_CheckExact(object) || object == Py_None;
}

bool may_hold_views(PyObject* object) {
  return as_view(object) != nullptr || is_sequence(object) || PyDict_CheckExact(object);
}

bool have_same_elements(const Strided& one, const Strided& other) {
  std::array copies{one, other};
  const std::array memory{new_view(copies[0]), new_view(copies[1])};
  return copy_elements(one, copies[0]) && copy_elements(other, copies[1]) &&
         std::memcmp(copies[0].data, copies[1].data, one.count() * size_of(one.dtype)) == 0;
}

bool reproduces(const Strided& ours, const Strided& real) {
  const bool same_strides =
      std::equal(ours.strides.begin(), ours.strides.begin() + ours.rank, real.strides.begin());
  return ours.kind == real.kind && ours.dtype == real.dtype && ours.has_shape_of(real) &&
         (same_strides || ours.is_loose) && have_same_elements(ours, real);
}

}  // namespace

std::optional<Outcome> Call::expect(const Signature& signature) {
  const auto found = std::ranges::find(*outcomes, signature.value, &Outcome::signature);
  if (found == outcomes->end()) unknown = signature.value;
  return found != outcomes->end() && found->is_usable ? std::optional(*found) : std::nullopt;
}

nb::object Call::make(Strided& form, const Outcome& outcome, bool is_loose,
                      bool may_be_a_batch) const {
  form.kind = outcome.kind;
  form.dtype = outcome.dtype;
  form.is_loose = is_loose || (form.kind == Kind::array && form.count() == 0);
  return form.is_loose && is_strict ? nb::object()
                                    : new_view(form, may_be_a_batch ? ring : nullptr);
}

class Machine::Run {
 public:
  Run(Machine& machine, const nb::tuple& inputs, Ring* ring, bool is_native)
      : steps_(machine.steps_),
        registers_(machine.registers_),
        ring_(ring),
        is_native_(is_native),
        is_strict_(machine.is_strict_) {
    for (std::size_t at = 0; const nb::handle input : inputs) {
      nb::object& value = registers_.at(at++) = nb::borrow(input);
      if (Strided array; is_native && describe(input.ptr(), array) && array.is_array()) {
        value = view_into(input.ptr(), array);
        as_view(value.ptr())->real = nb::borrow(input);
      }
    }
  }

  nb::object finish(int result, std::uint64_t most_jumps) {
    Step* const first = steps_.data();
    for (Step *at = first, *end = first + steps_.size(); at != end;) {
      Step& step = *at++;
      try {
        if (!take(step)) continue;
      } catch (const nb::python_error& error) {
        note_place(error.value(), step.place);
        throw;
      }
      at = first + step.target;
      if (++jumps_ % kJumpsBetweenSignals != 0) continue;
      if (jumps_ > most_jumps) throw std::runtime_error("a loop goes on too long");
      yield();
    }
    return real(registers_[result]);
  }

 private:
  /// As Python's own loops do.
  static void yield() {
    {
      const WithoutGil unlocked;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  [[nodiscard]] PyObject* argument(const Step& step, std::size_t at) const {
    return registers_[step.arguments[at]].ptr();
  }

  /// True to jump.
  bool take(Step& step) {
    nb::object& result = registers_[step.result];
    switch (step.action) {
      case Action::call: {
        PyObject* const quick = step.shortcut != Shortcut::none ? shortcut(step) : nullptr;
        result = quick != nullptr ? nb::steal(quick) : call(step);
        break;
      }
      case Action::move:
        result = nb::borrow(argument(step, 0));
        break;
      case Action::tuple:
        result = build(step, PyTuple_New, PyTuple_SetItem);
        break;
      case Action::list:
        result = build(step, PyList_New, PyList_SetItem);
        break;
      case Action::append:
        if (PyList_Append(argument(step, 0), argument(step, 1)) != 0) throw nb::python_error();
        break;
      case Action::jump:
        return true;
      case Action::branch:
        return !is_true(argument(step, 0));
      case Action::next: {
        PyObject* const item = PyIter_Next(argument(step, 0));
        if (item == nullptr && PyErr_Occurred() == nullptr) return true;
        result = checked(item);
        break;
      }
      case Action::collate: {
        const auto by_library = [&](nb::handle field) {
          return registers_[step.function](real(field));
        };
        const auto allocate = [&](Strided& form) { return new_view(form, ring_); };
        result = is_native_ ? collate(argument(step, 0), {allocate, by_library})
                            : by_library(argument(step, 0));
        break;
      }
      case Action::is_instance:
        result = nb::bool_(is_instance(step));
        break;
    }
    return false;
  }

  nb::object build(const Step& step, auto make, auto set) const {
    nb::object built = checked(make(std::ssize(step.arguments)));
    for (Py_ssize_t at = 0; at < std::ssize(step.arguments); ++at) {
      set(built.ptr(), at, Py_NewRef(argument(step, at)));
    }
    return built;
  }

  bool is_true(PyObject* value) {
    if (value == Py_True || value == Py_False) return value == Py_True;
    nb::object known = nb::borrow(value);
    if (const View* view = as_view(value)) {
      const bool is_plain = view->array.count() == 1 && view->array.dtype != Dtype::f16;
      known = is_plain ? element_of(view->array, Kind::number) : real(value);
    }
    const int truth = PyObject_IsTrue(known.ptr());
    if (truth < 0) throw nb::python_error();
    return truth != 0;
  }

  [[nodiscard]] bool is_instance(const Step& step) const {
    const View* view = as_view(argument(step, 0));
    const int answer =
        view == nullptr
            ? PyObject_IsInstance(argument(step, 0), argument(step, 1))
            : PyObject_IsSubclass(
                  (view->array.kind == Kind::tensor ? libraries().tensor : libraries().ndarray)
                      .ptr(),
                  argument(step, 1));
    if (answer < 0) throw nb::python_error();
    return answer != 0;
  }

  /// The steps of a tight loop, which must cost no more than in Python. Null for all others.
  [[nodiscard]] PyObject* shortcut(const Step& step) const {
    PyObject* const left = argument(step, 0);
    PyObject* const right = argument(step, 1);
    PyObject* result = nullptr;
    if (step.shortcut == Shortcut::append) {
      if (!PyList_CheckExact(left)) return nullptr;
      result = PyList_Append(left, right) == 0 ? Py_NewRef(Py_None) : nullptr;
    } else if (step.shortcut == Shortcut::index) {
      const bool is_plain = PyLong_CheckExact(right) || PyUnicode_CheckExact(right);
      if (!is_plain || !(is_sequence(left) || PyDict_CheckExact(left))) return nullptr;
      result = PyObject_GetItem(left, right);
    } else {
      if (!is_number(left) || !is_number(right)) return nullptr;
      result =
          kArithmetic[static_cast<int>(step.shortcut) - static_cast<int>(Shortcut::arithmetic)](
              left, right);
    }
    if (result == nullptr) throw nb::python_error();
    return result;
  }

  [[gnu::noinline]] nb::object call(Step& step) {
    if (step.operation == nullptr || !is_native_) return by_library(step, false);
    std::array<PyObject*, Step::kMostOperands> given{};
    for (std::size_t at = 0; at < step.operands.size(); ++at)
      given[at] = registers_[step.operands[at]].ptr();
    const Operands operands(given.data(), step.operands.size());
    Call call{step.variant, ring_, is_strict_, &step.outcomes, {}};
    nb::object result = step.operation(call, operands);
    if (!result && call.unknown && step.lessons < kMostLessons) {
      result = learn(step, call, operands, *call.unknown);
    }
    if (!result) return by_library(step, false);
    View* const view = as_view(result.ptr());
    if (view != nullptr && Py_REFCNT(result.ptr()) == 1 && !call.is_costly) {
      view->producer = static_cast<int>(&step - steps_.data());
      ++step.made;
    }
    return result;
  }

  /// The library tells the type of the result. That counts once the native form has matched it.
  nb::object learn(Step& step, Call call, Operands operands, std::uint64_t signature) {
    ++step.lessons;
    const Operation operation = step.operation;  // Another thread may clear it meanwhile.
    const nb::object expected = by_library(step, true);
    Strided theirs;
    Strided first;
    std::vector<Outcome> lesson{{.signature = signature}};
    nb::object result;
    if (describe(expected.ptr(), theirs)) {
      const bool is_view =
          describe(operands[0], first) && first.is_array() && first.data == theirs.data;
      lesson[0] = {signature, true, theirs.kind, theirs.dtype, theirs.is_writable, is_view};
      call.outcomes = &lesson;
      result = operation(call, operands);
      if (!result) return {};
      Strided ours;
      lesson[0].is_usable = describe(result.ptr(), ours) && reproduces(ours, theirs);
    }
    step.outcomes.push_back(lesson[0]);
    return lesson[0].is_usable ? result : nb::object();
  }

  /// A trial leaves the arguments as they are, and takes loose views for real ones.
  nb::object by_library(const Step& step, bool is_trial) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the part that is used is set next
    std::array<PyObject*, Step::kMostArguments> all;
    const std::span given(all.data(), step.arguments.size());
    for (std::size_t at = 0; at < given.size(); ++at) given[at] = argument(step, at);
    std::uint64_t as_they_are = is_native_ ? step.without_views : ~std::uint64_t{0};
    if (step.passing == Passing::containers) {
      if (std::ranges::all_of(given, is_inert)) as_they_are = ~std::uint64_t{0};
    } else if (step.passing != Passing::real && is_inert(given[0])) {
      as_they_are |= 1;
      const bool stores =
          step.passing == Passing::stored && given.size() > 1 && !PySlice_Check(given[1]);
      if (stores) as_they_are |= std::uint64_t{1} << (given.size() - 1);
    }
    boost::container::small_vector<nb::object, 4> reals;
    for (std::size_t at = 0; at < given.size(); ++at) {
      const bool is_view = as_view(given[at]) != nullptr;
      const bool is_exempt =
          (as_they_are >> at & 1) != 0 && (!is_view || (step.without_views >> at & 1) == 0);
      if (is_exempt || !may_hold_views(given[at])) continue;
      given[at] = reals.emplace_back(real(given[at], is_trial)).ptr();
    }
    PyObject* const function = registers_[step.function].ptr();
    const std::size_t count = given.size() - (step.keywords ? Py_SIZE(step.keywords.ptr()) : 0);
    return checked((PyUnicode_CheckExact(function)
                        ? PyObject_VectorcallMethod
                        : PyObject_Vectorcall)(function, given.data(), count, step.keywords.ptr()));
  }

  nb::object real_of_view(View& view, bool is_trial) {
    if (view.real) return view.real;
    if (is_trial) return make_real(view);
    if (view.array.is_loose) throw LooseStrides();
    if (view.producer >= 0) {
      // Where most views become real anyway, the library makes them faster.
      Step& producer = steps_[view.producer];
      if (++producer.made_real > std::max(producer.made / 2, kFewestReviewed))
        producer.operation = nullptr;
    }
    return view.real = make_real(view);
  }

  /// Lists and dicts stay the same objects, since later steps may change them.
  // NOLINTNEXTLINE(misc-no-recursion)
  nb::object real(nb::handle value, bool is_trial = false, int depth = 0) {
    PyObject* const object = value.ptr();
    if (View* view = as_view(object)) return real_of_view(*view, is_trial);
    if (depth == kDeepest) throw nb::value_error("a sample is nested too deeply");
    nb::object result = nb::borrow(value);
    if (PyDict_CheckExact(object)) {
      if (is_trial) result = checked(PyDict_Copy(object));
      for (const auto [key, item] : nb::borrow<nb::dict>(result)) {
        if (may_hold_views(item.ptr())) result[key] = real(item, is_trial, depth + 1);
      }
      return result;
    }
    if (!is_sequence(object)) return result;
    const bool is_tuple = PyTuple_CheckExact(object);
    for (Py_ssize_t at = 0; at < Py_SIZE(object); ++at) {
      PyObject* const item = item_of(object, at);
      if (!may_hold_views(item)) continue;
      nb::object changed = real(item, is_trial, depth + 1);
      if (changed.ptr() == item) continue;
      if ((is_tuple || is_trial) && result.ptr() == object)
        result = checked(PySequence_List(object));
      if (PyList_SetItem(result.ptr(), at, changed.release().ptr()) != 0) throw nb::python_error();
    }
    return is_tuple && result.ptr() != object ? checked(PyList_AsTuple(result.ptr())) : result;
  }

  std::vector<Step>& steps_;
  std::vector<nb::object> registers_;
  Ring* ring_;
  bool is_native_;
  bool is_strict_;
  std::uint64_t jumps_ = 0;
};

Machine::Machine(std::vector<Step> steps, std::vector<nb::object> registers, int result,
                 bool may_restart)
    : steps_(std::move(steps)),
      registers_(std::move(registers)),
      result_(result),
      is_strict_(!may_restart) {}

nb::object Machine::run(const nb::tuple& inputs, Ring* ring, bool is_native,
                        std::uint64_t most_jumps) {
  try {
    return Run(*this, inputs, ring, is_native).finish(result_, most_jumps);
  } catch (const LooseStrides&) {
    is_strict_ = true;
    return Run(*this, inputs, ring, is_native).finish(result_, most_jumps);
  }
}

}  // namespace ringloader::python::script
