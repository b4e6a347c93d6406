// Runs a script: the steps that _plan/script/ has made of a dataset's and a collate function's
// code.
//
// Each step is a call of a library function, or a jump. A call may also have a native form, which
// is tried first. Registers hold Python's own objects, and views in place of most arrays. It needs
// the GIL.
#pragma once

#include <vector>

#include "operations.h"

namespace ringloader::python::script {

enum class Action : std::uint8_t {
  call,
  move,
  tuple,
  list,
  append,
  jump,
  branch,
  next,
  collate,
  is_instance
};

/// Which arguments of a call may be views, or hold some.
enum class Passing : std::uint8_t {
  real,        ///< None.
  containers,  ///< All may hold some, if all are Python's containers or numbers.
  owner,       ///< The first may hold some, if it is a list, a tuple or a dict.
  stored,      ///< Likewise, and the last may then be one, unless it is assigned to a slice.
};

/// For Python's own containers and numbers, what a call with two arguments comes to. The last
/// goes on in the order of `Arithmetic`.
enum class Shortcut : std::uint8_t { none, append, index, arithmetic };

struct Step {
  static constexpr std::size_t kMostArguments = 64;  ///< Of a call.
  static constexpr std::size_t kMostOperands = 8;

  Shortcut shortcut = Shortcut::none;
  Action action = Action::call;
  int result = 0;
  int function =
      0;  ///< A register with a function, or with the name of the first argument's method.
  std::vector<int> arguments;
  nb::object keywords;  ///< The names of the last arguments, or null.
  Passing passing = Passing::real;
  std::uint64_t without_views = 0;  ///< A bit for each argument that need not be searched.
  Operation operation = nullptr;
  int variant = 0;
  std::vector<int> operands;
  nb::object place;  ///< Text for a note on the step's errors.
  int target = 0;    ///< Of a jump: always, if the argument is false, or at the end of an iterator.

  std::vector<Outcome> outcomes;
  int lessons = 0;
  /// How many views it has made, and how many of them had to become real.
  std::int64_t made = 0;
  std::int64_t made_real = 0;
};

class Machine {
 public:
  /// The first registers take the inputs, and the rest start as in `registers`. Unless the script
  /// `may_restart`, which takes that it has no effects, it never makes loose views.
  Machine(std::vector<Step> steps, std::vector<nb::object> registers, int result, bool may_restart);

  /// Without `is_native` the library makes every call. It throws after about `most_jumps`.
  nb::object run(const nb::tuple& inputs, Ring* ring, bool is_native, std::uint64_t most_jumps);

 private:
  class Run;

  std::vector<Step> steps_;
  std::vector<nb::object> registers_;
  int result_;
  bool is_strict_;
};

}  // namespace ringloader::python::script
