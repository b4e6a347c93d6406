"""The one table from a library call to a step. None of these calls runs the user's code.

A row's `form` has the signature that is allowed, which leaves out such arguments as `out`. It
returns the native operation with its operands, or None if the library is to make each call. The
operation needs no dtype, since the core takes that from the library's first result.
"""

import builtins
import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ringloader._core import Passing
from ringloader._plan.program.values import NUMPY_NUMBERS
from ringloader._plan.tracer.symbols import Value, library_name
from .steps import Gives

Native: TypeAlias = tuple[Any, ...] | None
Form: TypeAlias = Callable[..., Native]


@dataclass(frozen=True)
class Row:
    form: Form
    gives: Gives
    passing: Passing = Passing.real
    writes: int | None = None  # The place of the argument that it changes.
    consumes: bool = False  # Whether it goes through a generator or an iterator at once.
    rounds: bool = False  # Whether its bits may depend on torch's threads or on autocast.
    is_lazy: bool = False  # Whether its result is an iterator.


ROWS: dict[str, Row] = {}
"""By `library_name`. A method goes by its name after a dot, whatever its type."""


def _add(modules: str, names: str, form: Form, gives: Gives, **traits: Any) -> None:
    """Those of the `names` that the `modules` have. A dot alone stands for methods."""
    row = Row(form, gives, **traits)
    for module, name in itertools.product(modules.split(), names.split()):
        if module == ".":
            ROWS[f".{name}"] = row
        elif callable(function := vars(importlib.import_module(module[:-1])).get(name)):
            ROWS[library_name(function)] = row
    ROWS.pop("", None)  # Of what is no function.


def _takes(count: int, keywords: str = "") -> Form:
    def form(*arguments: Value, **named: Value) -> None:
        if len(arguments) > count or not set(named) <= set(keywords.split()):
            raise TypeError

    return form


def _convert(
    x: Value,
    dtype: Value = None,
    *,
    device: Value = None,
    copy: Value = None,
    requires_grad: Value = False,
) -> Native:
    if requires_grad is not False:
        raise TypeError
    return "convert", x


def _filled(value: Value) -> Form:
    return lambda *shape, dtype=None, device=None: ("full", value, *shape)


def _numpy_filled(value: Value) -> Form:
    return lambda shape, dtype=None: ("full", value, shape)


def _legacy_tensor(*given: Value) -> Native:
    return ("convert", *given) if len(given) == 1 else None


def _torch_pad(x: Value, pad: Value, mode: Value = "constant", value: Value = None) -> Native:
    is_simple = type(pad) is tuple and len(pad) == 2 and mode == "constant"
    return ("pad", x, *pad, value or 0) if is_simple and repr(value) != "-0.0" else None


def _numpy_pad(
    x: Value, pad: Value, mode: Value = "constant", constant_values: Value = 0
) -> Native:
    is_simple = type(pad) is tuple and len(pad) == 2 and mode == "constant"
    return ("pad", x, *pad, constant_values) if is_simple else None


def _pad_sequence(
    rows: Value,
    batch_first: Value = False,
    padding_value: Value = 0.0,
    padding_side: Value = "right",
) -> Native:
    return "pad_sequence", rows, batch_first, padding_value, padding_side


def _join(operation: str) -> Form:
    return lambda arrays, dim=0, *, axis=None, dtype=None: (operation, arrays, axis or dim)


def _binary(operation: str) -> Form:
    # NumPy 1 picks the dtype by the values of numbers.
    is_known = np.lib.NumpyVersion(np.__version__).major >= 2
    return lambda left, right, /: (operation, left, right) if is_known else None


_NEW, _CONTENTS, _ITEMS, _VIEW = Gives.NOTHING, Gives.CONTENTS, Gives.ITEMS, Gives.VIEW
_ALL, _BOTH = "torch. numpy. .", "torch. numpy."
_OWNER, _CONTAINERS = Passing.owner, Passing.containers
_AXES = "axis dim keepdim keepdims dtype unbiased ddof correction"

# Conversions
_add("torch.", "tensor", _convert, _NEW)
_add("torch.", "as_tensor from_numpy", _convert, _VIEW)
_add("numpy.", "array", _convert, _CONTENTS)
_add("numpy.", "asarray ascontiguousarray", _convert, _VIEW)
_add("numpy.", " ".join(kind.__name__ for kind in NUMPY_NUMBERS), lambda x: ("convert", x), _VIEW)
_add("torch.", "Tensor FloatTensor DoubleTensor LongTensor IntTensor", _legacy_tensor, _VIEW)
_add("torch.", "ShortTensor ByteTensor BoolTensor", _legacy_tensor, _VIEW)
_add("builtins.", "int float bool", lambda x: ("convert", x), _NEW)
_add(".", "float double half long int short byte bool to type", _convert, _VIEW)
_add(".", "numpy contiguous detach cpu", lambda x: ("convert", x), _VIEW)
_add(".", "astype", _convert, _CONTENTS)
_add(". torch.", "clone", lambda x: ("convert", x), _NEW)
_add("numpy.", "copy", lambda x: ("convert", x), _CONTENTS)
_add(".", "copy", lambda x: ("copy", x), _CONTENTS, passing=_OWNER)
_add(".", "item", lambda x: ("convert", x), Gives.PART)
_add(".", "tolist", lambda x: ("to_list", x), _CONTENTS)
_add(".", "type_as bfloat16", _takes(2), _VIEW)

# Shapes
_add("builtins.", "len", lambda x: ("length", x), _NEW, passing=_OWNER)
_add(".", "size", lambda x, *axis: ("size", x, *axis) if len(axis) < 2 else None, _NEW)
_add(".", "numel dim", _takes(1), _NEW)
_add(".", "reshape view", lambda x, *shape: ("reshape", x, *shape), _VIEW)
_add(_BOTH, "reshape", lambda x, shape: ("reshape", x, shape), _VIEW)
_add(_ALL, "flatten ravel", lambda x, *axes: None if axes else ("reshape", x, -1), _VIEW)
_add(_ALL, "unsqueeze", lambda x, dim: ("unsqueeze", x, dim), _VIEW)
_add("numpy.", "expand_dims", lambda x, axis: ("unsqueeze", x, axis), _VIEW)
_add(_ALL, "squeeze", lambda x, *at, **named: None if named else ("squeeze", x, *at), _VIEW)
_add(". torch.", "permute t", lambda x, *axes: ("permute", x, *axes), _VIEW)
_add(_ALL, "transpose", lambda x, *axes: ("transpose", x, *axes), _VIEW)
_add(_ALL, "swapaxes moveaxis flip", _takes(3, "axis dims"), _VIEW)
_add(". torch.", "expand unfold narrow", _takes(6), _VIEW)
_add(
    _ALL,
    "repeat repeat_interleave tile roll",
    _takes(6, "axis dim reps repeats dims shifts"),
    _CONTENTS,
)

# New arrays
_add("torch.", "zeros", _filled(0), _NEW)
_add("torch.", "ones", _filled(1), _NEW)
_add("numpy.", "zeros", _numpy_filled(0), _CONTENTS)
_add("numpy.", "ones", _numpy_filled(1), _CONTENTS)
_add(_BOTH, "full", lambda shape, fill_value, dtype=None: ("full", fill_value, shape), _CONTENTS)
_add(_BOTH, "zeros_like", lambda x, dtype=None: ("full_like", x, 0), _CONTENTS)
_add(_BOTH, "ones_like", lambda x, dtype=None: ("full_like", x, 1), _CONTENTS)
_add(_BOTH, "full_like", lambda x, fill_value, dtype=None: ("full_like", x, fill_value), _CONTENTS)
_add(".", "new_zeros new_ones new_full", _takes(6, "dtype fill_value"), _NEW)
_add(_BOTH, "arange linspace eye empty", _takes(3, "dtype device"), _CONTENTS)
_add(_BOTH, "cat concat concatenate", _join("concatenate"), _CONTENTS)
_add(_BOTH, "stack", _join("stack"), _CONTENTS)
_add(_BOTH, "vstack hstack column_stack append insert delete", _takes(3, "axis"), _CONTENTS)
_add("torch.nn.functional.", "pad", _torch_pad, _NEW)
_add("numpy.", "pad", _numpy_pad, _CONTENTS)
_add("torch.nn.utils.rnn.", "pad_sequence", _pad_sequence, _NEW)
_add("torch.nn.functional.", "one_hot", _takes(2, "num_classes"), _NEW)

# Arithmetic
OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
OPERATORS |= {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
for _name in OPERATORS.values():
    _passing = _CONTAINERS if _name in ("add", "mul") else Passing.real
    _add("operator.", _name, _binary(_name), _CONTENTS, passing=_passing)
for _name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"):
    _add(". torch.", _name, _binary(_name), _NEW)
del ROWS[".add"]  # A set's changes it.
_add(".", "add", _binary("add"), _NEW, writes=0)
_add(".", "div", _binary("truediv"), _NEW)
OPERATORS |= {"**": "pow", "&": "and_", "|": "or_", "^": "xor", "@": "matmul"}
OPERATORS |= {"<<": "lshift", ">>": "rshift"}
_add("operator.", "and_ or_ xor lshift rshift neg invert", _takes(2), _CONTENTS)
_add("operator.", "contains is_", _takes(2), _NEW)
_add("operator.", "not_ truth", _takes(1), _NEW, passing=_OWNER)
for _name in OPERATORS.values():
    _in_place = "i" + _name.rstrip("_")
    _add("operator.", _in_place, _takes(2), Gives.ANYTHING, passing=_CONTAINERS, writes=0)
_add(
    _ALL, "abs absolute square floor ceil sign isnan isfinite nonzero logical_not", _takes(1), _NEW
)
_add(_ALL, "nan_to_num", _takes(1, "nan posinf neginf"), _NEW)
_add(_ALL, "maximum minimum logical_and logical_or isin", _takes(2), _NEW)
_add("numpy.", "add subtract multiply divide power bitwise_xor diff", _takes(2), _NEW)
_add(_ALL, "round max min any all argmax argmin", _takes(2, _AXES), _VIEW)
_add(_ALL, "clip clamp", _takes(3, "min max a_min a_max"), _NEW)
_add(_ALL, "sqrt exp log log1p log2 log10 sin cos tanh sigmoid", _takes(1), _NEW, rounds=True)
_add(_ALL + " operator.", "dot matmul pow", _takes(2), _NEW, rounds=True)
_add(
    _ALL, "sum mean std var prod cumsum median nanmean nanstd", _takes(2, _AXES), _NEW, rounds=True
)
_add(
    "numpy.linalg. torch. .",
    "norm",
    _takes(3, "ord p axis dim keepdim keepdims"),
    _NEW,
    rounds=True,
)
_add(_ALL, "where masked_fill tril triu", _takes(3, "diagonal k"), _CONTENTS)
_add(_BOTH, "sort argsort unique", _takes(2, "axis dim descending return_counts"), _CONTENTS)
_add(_ALL, "searchsorted", _takes(2, "side right"), _NEW)
_add(".", "argsort", _takes(2, "axis dim descending"), _NEW)
_add("math.", "floor ceil sqrt log log2 exp sin cos isnan", _takes(2), _NEW)
_add("builtins.", "abs round divmod ord chr range", _takes(3), _NEW)
_add("bisect.", "bisect_left bisect_right", _takes(2), _NEW)

# Changes in place
_add(".", "zero_ fill_ fill add_ sub_ mul_ div_ clamp_", _takes(3), Gives.ANYTHING, writes=0)
_add(".", "masked_fill_ scatter_ copy_", _takes(4, "value"), Gives.ANYTHING, writes=0)
_add(
    "operator.",
    "setitem",
    lambda *given: ("assign", *given),
    _NEW,
    passing=Passing.stored,
    writes=0,
)
_add("operator.", "delitem", _takes(2), _NEW, passing=_OWNER, writes=0)

# Python's containers
_add("operator.", "getitem", lambda x, key: ("index", x, key), Gives.PART, passing=_OWNER)
_add("builtins.", "slice", lambda *bounds: ("slice", *bounds) if bounds[1:] else None, _NEW)
_add("builtins.", "list tuple", _takes(1), _ITEMS, passing=_CONTAINERS, consumes=True)
_add("builtins.", "set frozenset sorted", _takes(1, "reverse"), _ITEMS, consumes=True)
_add("builtins.", "dict", _takes(1), _ITEMS, consumes=True)
_add("builtins.", "min max sum", _takes(16, "default start"), Gives.ANYTHING, consumes=True)
_add("copy.", "copy", _takes(1), _VIEW)
_add("copy.", "deepcopy", _takes(1), _NEW)
_add("json.", "loads", _takes(1), _NEW)
_add("builtins.", "any all", _takes(1), _NEW)
_add("builtins.", "vars", lambda x: None, Gives.ANYTHING)
_add("builtins.", "iter reversed", _takes(1), _ITEMS, passing=_CONTAINERS, is_lazy=True)
_add(
    "builtins.",
    "zip enumerate",
    _takes(16, "strict start"),
    _ITEMS,
    passing=_CONTAINERS,
    is_lazy=True,
)
_add(".", "items values", _takes(1), _ITEMS, passing=_OWNER, is_lazy=True)
_add(".", "keys", _takes(1), _NEW, passing=_OWNER)
_add(".", "get", _takes(3), Gives.ANYTHING, passing=_OWNER)
_add(".", "index count", _takes(4), _NEW)
_add(".", "append insert", _takes(3), _NEW, passing=Passing.stored, writes=0)
_add(".", "extend update", _takes(2), _NEW, passing=_CONTAINERS, writes=0, consumes=True)
_add(".", "setdefault", _takes(3), Gives.ANYTHING, writes=0)
_add(".", "pop reverse", _takes(3), Gives.ANYTHING, passing=_OWNER, writes=0)
_add(".", "sort remove", _takes(2, "reverse"), _CONTENTS, writes=0)

# Text, paths and errors
_add("builtins.", "str bytes repr ascii format", _takes(2), _NEW)
_add(".", "strip rstrip lstrip lower upper zfill startswith endswith", _takes(2), _NEW)
_add(".", "encode decode find isdigit ljust rjust partition", _takes(3, "errors"), _NEW)
_add(".", "split rsplit splitlines chunk", _takes(3, "sep maxsplit dim"), _ITEMS)
_add(".", "format joinpath with_suffix", _takes(16), _NEW)
_add(".", "replace", lambda x, old, new, count=-1, /: None, _NEW)  # With one, a path's renames.
_add(".", "join", _takes(2), _NEW, consumes=True)
_add("re.", "sub findall split", _takes(3, "flags"), _NEW)
_add("posixpath.", "join basename dirname split splitext", _takes(16), _NEW)
_add("pathlib.", "Path PosixPath", _takes(16), _NEW)
_add("posix.", "fspath", _takes(1), _NEW)
_add("torch.", "device", _takes(1), _NEW)
_ERRORS = (n for n, it in vars(builtins).items() if type(it) is type and issubclass(it, Exception))
_add("builtins.", " ".join(name for name in _ERRORS if name.endswith("Error")), _takes(4), _NEW)

COSTLY = {f"torch.{name}" for name in ("tensor", "Tensor", "LongTensor", "FloatTensor")}
"""On a list, these take far longer than their native forms."""

ATTRIBUTES = {
    "shape": Row(lambda x, name: ("shape", x), _NEW),
    "T": Row(lambda x, name: ("permute", x), _VIEW),
    **dict.fromkeys(("values", "indices"), Row(_takes(2), _VIEW)),
    **dict.fromkeys(("size", "ndim", "dtype", "device", "stem", "name"), Row(_takes(2), _NEW)),
}

# The methods of a generator, which comes first.
_DRAW = Row(_takes(5, "low high size loc scale a p replace k weights n dtype"), Gives.ANYTHING)
_NUMBERS = Row(_DRAW.form, _NEW)
DRAWS = {
    **dict.fromkeys(("choice", "choices", "sample", "permutation"), _DRAW),
    **dict.fromkeys(("random", "rand", "randn", "random_sample", "uniform", "normal"), _NUMBERS),
    **dict.fromkeys(
        (
            "gauss",
            "standard_normal",
            "poisson",
            "randint",
            "randrange",
            "integers",
            "beta",
            "binomial",
        ),
        _NUMBERS,
    ),
    "shuffle": Row(_takes(2), _NEW, writes=1),
}
PYTHON_DRAWS = DRAWS | {
    "randint": Row(lambda it, a, b: ("below", it, a, b, 1), _NEW),
    "randrange": Row(
        lambda it, *ends: ("below", it, *(0, *ends)[-2:], 0) if 0 < len(ends) < 3 else None, _NEW
    ),
}
TORCH_DRAWS = {
    f"torch.{name}": Row(
        _takes(5, "size low high dtype device generator replacement mean std"), _NEW
    )
    for name in ("rand", "randn", "randint", "randperm", "bernoulli", "multinomial", "normal")
}
TORCH_GLOBAL_DRAWS = {
    name: Row(_takes(1), _NEW) for name in ("torch.rand_like", "torch.randn_like")
}
"""Older releases take no generator for these."""
