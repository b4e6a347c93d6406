"""A script that is ready to run, and what has been found out about it."""

from dataclasses import dataclass, field
from typing import Any

from ringloader import _core
from ringloader._compat.arrays import NumPy_and_torch_arrays
from ringloader._compat.fallbacks import NotNative, Unproved, never_fails
from ringloader._compat.loader import CollateFn, MapFetcher, collate
from ringloader._plan.guards import Guards, name_of
from ringloader._plan.patch_detection import require_attributes
from ringloader._plan.planner import require_plain_torch, samplers_are_torchs
from ringloader._plan.program.arrays import ArraySource
from ringloader._plan.program.lists import ListSource
from ringloader._plan.program.sources import Source, SourceData, Sources
from . import steps, tokenizers
from .effects import Borrowed, Effects
from .frame import NeverReturns
from .single_values import are_single
from .tracer import GLOBAL_GENERATORS, ScriptTracer

_GLOBALS = {"torch": None, **GLOBAL_GENERATORS}


@dataclass
class Script:
    guards: Guards
    sources: Sources
    description: str
    machine: _core.Machine
    inputs: list[Source]
    generators: list[str]  # The global ones that it draws from.
    written: set[Borrowed]
    may_repeat: bool
    """Whether it has no effects, so that the user's code can make a batch again that has failed."""
    collates: bool  # Otherwise it gives the list of samples.
    has_own_collation: bool  # Otherwise it ends in `default_collate`.
    checks_arrays: bool  # Whether a batch that has NumPy's arrays has to be made again.
    rounds: bool  # Whether its bits may depend on torch's threads or on autocast.
    has_arrays: bool  # Otherwise it is no faster than Python, and only saves the workers.
    needs_ints: bool  # As its indices.
    needs_workers: str | None
    needs_fork: str | None
    samplers_are_torchs: bool
    costs: dict[tuple[int, int], str | None] = field(default_factory=dict)
    """By batch size and number of workers, why workers should run it. See placement.py."""

    def arguments(
        self, data: SourceData, collate_fn: CollateFn, generators: dict[str, Any] = _GLOBALS
    ) -> tuple[object, ...]:
        """The machine's inputs, but for the indices, which come first."""
        sources = (data.held[source].value for source in self.inputs)
        return collate_fn, *map(generators.__getitem__, self.generators), *sources

    def live_arguments(self) -> tuple[object, ...]:
        return self.arguments(self.sources.live(), collate.default_collate)


@never_fails
def make_script(dataset: object, collate_fn: object, guards: Guards | None = None) -> Script:
    """For `collate_fn([dataset[i] for i in indices])`, or without one for that list.

    Raises NotNative. The given `guards` then hold what has led to that.
    """
    guards = guards or Guards()
    require_plain_torch(guards)
    NumPy_and_torch_arrays.require()
    require_attributes(guards, MapFetcher, "fetch")
    tracer, indices = ScriptTracer(guards), steps.Variable()
    tracer.only_pads = tokenizers.pads_input_ids(tracer, collate_fn)
    subject = f"indexing the {name_of(dataset)}"
    try:
        result = tracer.samples(tracer.labelled(dataset, "the dataset"), indices)
        if collate_fn is not None:
            subject = f"the collate_fn {name_of(collate_fn)}"
            result = tracer.call(collate_fn, [result], {})
        result = tracer.variable(result)
    except Unproved as gap:
        raise NotNative(f"{subject} {gap}") from None
    except NeverReturns:
        raise NotNative(f"{subject} always raises") from None

    lines = steps.without_dead_steps(steps.flattened([*tracer.prologue, *tracer.lines]), result)
    effects = Effects(all_steps := [*steps.steps_in(lines)], tracer.inputs)
    if not are_single(tracer.row_keys, all_steps, tracer.indices, tracer.inputs):
        tracer.needs_workers = "it may pick several rows of a table at once"
    may_repeat = not (tracer.draws or effects.written)
    _require_harmless(tracer, effects, may_repeat)
    is_default = collate_fn is collate.default_collate
    checks_arrays = tracer.has_foreign_arrays and not is_default
    if collate_fn is None and (checks_arrays or not tracer.makes_costly_samples):
        raise NotNative("the samples would be made no faster")
    changes = any(step.written for step in all_steps)
    inputs = [indices, tracer.collate, *tracer.generators.values(), *tracer.inputs.values()]
    outermost, *inner = tracer.datasets
    return Script(
        *(guards, tracer.sources, f"{outermost} of {', '.join(inner)}" if inner else outermost),
        machine=steps.assemble(lines, inputs, result, may_repeat and not changes),
        inputs=[*tracer.inputs],
        generators=[*tracer.generators],
        written=effects.written,
        may_repeat=may_repeat,
        collates=collate_fn is not None,
        has_own_collation=not is_default,
        checks_arrays=checks_arrays and may_repeat,
        rounds=tracer.rounds,
        has_arrays=tracer.makes_costly_samples
        or any(map(_works_on_arrays, all_steps))
        or ArraySource in map(type, tracer.inputs),
        needs_ints=tracer.needs_ints,
        needs_workers=tracer.needs_workers or ("it has a try" if tracer.has_try else None),
        needs_fork=tracer.needs_fork,
        samplers_are_torchs=samplers_are_torchs(guards),
    )


def _works_on_arrays(step: steps.Step) -> bool:
    makes = ("convert", "full", "concatenate", "stack", "pad", "pad_sequence", "pad_fields")
    return step.action is _core.Action.collate or step.operation in makes


def _require_harmless(tracer: ScriptTracer, effects: Effects, may_repeat: bool) -> None:
    if tracer.has_try and not may_repeat:
        raise NotNative("the dataset has a try, and also draws or changes its data")
    for source, is_array in effects.written:
        is_guarded = (
            isinstance(source, ListSource) and id(source.live().value) in tracer.looked_into
        )
        if not is_array and (is_guarded or effects.may_leak):
            raise NotNative(f"the dataset may change {source.label}")
