"""Finds the variables that surely hold one number or one text, and no list or array of them."""

import operator

from ringloader._core import Action
from ringloader._plan.program.sources import Source
from ringloader._plan.program.values import ARRAYS, SCALARS, shape_of
from .steps import Step, Variable

_ARITHMETIC = {
    getattr(operator, f"{prefix}{name}")
    for name in ("add", "sub", "mul", "floordiv", "mod")
    for prefix in ("", "i")
}
_KEEP = ("tolist", "item", min, max, *_ARITHMETIC)
_MAKE = (int, len, str)


def _is_flat(value: object) -> bool:
    if type(value) in ARRAYS:
        return len(shape_of(value)) == 1 and str(value.dtype) != "object"  # type: ignore[attr-defined]
    return type(value) is range or (type(value) is list and set(map(type, value)) <= set(SCALARS))


def are_single(
    wanted: list[Variable],
    steps: list[Step],
    indices: set[Variable],
    inputs: dict[Source, Variable],
) -> bool:
    """The `indices` that a dataset gets are taken to be."""
    sources = {variable: source for source, variable in inputs.items()}
    waiting, seen = list(wanted), set(indices)
    while waiting:
        if (variable := waiting.pop()) in seen or type(variable.constant) in SCALARS:
            continue
        seen.add(variable)
        if not (makers := [step for step in steps if step.result is variable]):
            return False
        for step in makers:
            function = step.function and step.function.constant
            if step.action is Action.move or function in _KEEP:
                waiting += step.arguments
            elif step.operation in ("index", "index_by_int"):
                whole, key = step.operands
                if not _is_flat(
                    sources[whole].live().value if whole in sources else whole.constant
                ):
                    return False
                waiting.append(key)
            elif step.operation != "below" and function not in _MAKE:
                return False
    return True
