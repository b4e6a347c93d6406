"""The steps of a script, and how they become a program of the core's machine."""

import enum
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace

from ringloader import _core
from ringloader._core import Action, Passing
from ringloader._plan.guards import MISSING

_BUILDERS = (Action.move, Action.tuple, Action.list)
_ARITHMETIC = "add sub mul truediv floordiv mod eq ne lt le gt ge"
_SHORTCUTS: dict[object, int] = {"append": 1, operator.getitem: 2}
_SHORTCUTS |= {
    function: 3 + at
    for at, name in enumerate(_ARITHMETIC.split())
    for function in (getattr(operator, name), getattr(operator, f"i{name}", None))
}
"""As `Shortcut` in the core's machine.h."""
_HASHED = (str, type(operator.add))


@dataclass(eq=False)
class Variable:
    """A register. Nothing is known of its value before the script runs, unless that is constant."""

    constant: object = MISSING


class Gives(enum.Enum):
    """What a result may have in common with the arguments."""

    NOTHING = enum.auto()
    CONTENTS = enum.auto()  # It is new, and may hold what they hold.
    ITEMS = enum.auto()  # Likewise, and also the rows of arrays.
    PACKED = enum.auto()  # It is new, and holds them.
    VIEW = enum.auto()  # Likewise as `CONTENTS`, or it has the memory of an array.
    PART = enum.auto()  # It is an item of the first, or has its memory.
    ANYTHING = enum.auto()


@dataclass(eq=False)
class Step:
    action: Action
    arguments: list[Variable] = field(default_factory=list)
    result: Variable = field(default_factory=Variable)
    gives: Gives = Gives.NOTHING
    function: Variable | None = None  # It holds a function, or the name of a method.
    keywords: tuple[str, ...] = ()
    passing: Passing = Passing.real
    operation: str = ""  # The native form, which takes the `operands`.
    operands: list[Variable] = field(default_factory=list)
    written: Variable | None = None  # The argument that it changes.
    edge: "Edge | None" = None
    place: str = ""  # In the user's code.
    without_views: int = 0
    converts_all: bool = False  # Whether it may store its arguments in the dataset.

    def inputs(self) -> list[Variable]:
        return [*self.arguments, *self.operands, *([self.function] if self.function else [])]


@dataclass(eq=False)
class Label:
    """A place among the steps."""


@dataclass(eq=False)
class Edge:
    """Where a jump goes, and the steps that it takes on its way."""

    steps: list[Step] = field(default_factory=list)
    label: Label | None = None


Line = Step | Label


def flattened(lines: list[Line]) -> list[Line]:
    """Each edge's steps get a place of their own."""
    end = Label()
    main: list[Line] = []
    detours: list[Line] = [Step(Action.jump, edge=Edge([], end))]
    for line in lines:
        if isinstance(line, Step) and (edge := line.edge) is not None and edge.steps:
            if line.action is Action.jump:
                main += edge.steps
                line.edge = Edge([], edge.label)
            else:
                line.edge = Edge([], label := Label())
                detours += label, *edge.steps, Step(Action.jump, edge=Edge([], edge.label))
        main.append(line)
    return [*main, *detours, end]


def steps_in(lines: list[Line]) -> Iterator[Step]:
    return (line for line in lines if isinstance(line, Step))


def without_dead_steps(lines: list[Line], result: Variable) -> list[Line]:
    """Any call may raise, so only what moves or packs values can be left out."""
    builders: dict[Variable, list[Step]] = {}
    wanted = [result]
    for step in steps_in(lines):
        if step.action in _BUILDERS:
            builders.setdefault(step.result, []).append(step)
        else:
            wanted += step.inputs()
    while wanted:
        wanted += (a for step in builders.pop(wanted.pop(), ()) for a in step.arguments)
    kept = [line for line in lines if isinstance(line, Label) or line.result not in builders]
    return [
        line
        for line, following in zip(kept, [*kept[1:], None], strict=True)
        if isinstance(line, Label)
        or not (line.action is Action.jump and line.edge and line.edge.label is following)
    ]


def assemble(
    lines: list[Line], inputs: list[Variable], result: Variable, may_restart: bool
) -> _core.Machine:
    registers = {variable: number for number, variable in enumerate(inputs)}
    places: dict[Label | None, int] = {}
    count = 0
    for line in lines:
        if isinstance(line, Label):
            places[line] = count
        count += isinstance(line, Step)

    def register(variable: Variable) -> int:
        return registers.setdefault(variable, len(registers))

    def numbered(step: Step) -> SimpleNamespace:
        function = step.function and step.function.constant
        is_quick = len(step.arguments) == 2 and not step.keywords and not step.converts_all
        numbers = {
            "shortcut": _SHORTCUTS.get(function, 0)
            if is_quick and type(function) in _HASHED
            else 0,
            "result": register(step.result),
            "function": register(step.function or step.result),
            "arguments": [*map(register, step.arguments)],
            "operands": [*map(register, step.operands)],
            "target": places[step.edge.label] if step.edge else 0,
        }
        return SimpleNamespace(**vars(step) | numbers)

    steps, last = [*map(numbered, steps_in(lines))], register(result)
    values = [None if each.constant is MISSING else each.constant for each in registers]
    return _core.Machine(steps, values, last, may_restart)
