"""Applies one transform, usually a Compose, with runs in place of as many steps as can be."""

import contextlib
from collections.abc import Callable
from typing import Any

from PIL import Image

from .._facts import Facts, NotNative, never_fails
from .._interruptions import pass_on_interruption
from .._original import STAND_INS
from .._program.nodes import Node, Position, itself
from .._program.pictures import Form, Origin, Picture
from .._program.values import PATHS
from .._reader.reader import Reader
from .._vision.known import children_of
from .patches import TRANSFORMS
from .runs import FORMS, Run, Workbench, longest_run


def _call_as_stock(step: Any, value: Any) -> Any:
    original = STAND_INS.get(type(step).__call__) if type(step) in TRANSFORMS else None
    return step(value) if original is None else original(step, value)


def _is_image(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, Image.Image) and kind.__module__.startswith("PIL.")


@never_fails
def _forwarded(facts: Facts, wrapper: Any) -> list[Any]:
    """The known transforms that it takes an RGB image through, if that is all that it does."""
    reader, source = Reader(facts, Position()), Node(itself, (), None)
    image = Picture(source, [Origin(source, source, True, Form.RGB)])
    result = reader.call(wrapper, [image], {})
    calls = result.origins[0].calls if isinstance(result, Picture) else ()
    if not calls or len(calls) != sum(map(len, reader.program.phases)):
        raise NotNative("it does more than to forward an image")
    return [call.transform for call in calls]


class Accelerator:
    def __init__(self, transform: Any) -> None:
        """One that is not among `TRANSFORMS` has to get an RGB image, and may have no `steps`."""
        self.facts = Facts()
        self.members: set[int] = set()
        """The ids of its steps and containers."""
        self.steps: list[Any] = []
        with contextlib.suppress(NotNative):
            is_known = type(transform) in TRANSFORMS
            self.steps = (
                self._flatten(transform, 0) if is_known else _forwarded(self.facts, transform)
            )
        self._runs: dict[tuple[int, str], Run | None] = {}
        self._plans_left = 8 * len(self.steps)

    def _flatten(self, transform: Any, depth: int) -> list[Any]:
        self.members.add(id(transform))
        try:
            children = children_of(self.facts, transform) if depth < 16 else None
        except NotNative:
            children = None
        if children is None:
            return [transform]
        return [step for child in children for step in self._flatten(child, depth + 1)]

    def forget_refusals(self) -> None:
        self._runs = {key: run for key, run in self._runs.items() if run is not None}
        self._plans_left = 8 * len(self.steps)

    def run_at(self, place: int, mode: str) -> Run | None:
        key = place, mode
        run = self._runs.get(key)
        if key not in self._runs or (run is not None and not run.facts.hold()):
            # A transform whose arguments change all the time is not worth it.
            self._plans_left -= 1
            steps = self.steps[place:] if self._plans_left >= 0 else []
            run = self._runs[key] = longest_run(steps, mode)
        return run

    def plan_ahead(self) -> list[str]:
        """As if each step got an RGB image, until one makes a tensor. Describes the runs."""
        found: list[str] = []
        place = 0
        while place < len(self.steps):
            run = self.run_at(place, "RGB") or self.run_at(place, "L")
            found += run.chain.descriptions if run else ()
            if run and not _is_image(run.example):
                break
            place += run.length if run else 1
        return found

    def apply(self, value: Any, bench: Workbench, place: int = 0) -> Any:
        while place < len(self.steps):
            run = result = None
            if _is_image(value) and value.mode in FORMS and (run := self.run_at(place, value.mode)):
                result = self._try(run, value, bench, place)
            if run is None or result is None:
                value, place = _call_as_stock(self.steps[place], value), place + 1
            else:
                value, place = result, place + run.length
        return value

    def load(
        self, path: Any, contents: bytes | None, decode: Callable[[], Any], bench: Workbench
    ) -> Any:
        """Of a file, which `decode` makes an RGB image of if the first run cannot take it."""
        run = self.run_at(0, "RGB") if type(path) in PATHS else None
        if run is not None and (sample := run.on_file(path, bench, contents)) is not None:
            return self.apply(sample, bench, run.length)
        return self.apply(decode(), bench)

    def _try(self, run: Run, image: Any, bench: Workbench, place: int) -> Any:
        before = image.mode, image.size
        try:
            image.load()
        except Exception as error:
            pass_on_interruption(error)
            failure = error
        else:
            return run.on_image(image, bench) if (image.mode, image.size) == before else None

        # A second attempt to load could succeed, with half an image. Stock makes some draws first.
        def fail() -> None:
            raise failure

        image.load = fail
        try:
            value = image
            for step in self.steps[place : place + run.length]:
                value = _call_as_stock(step, value)
            return value
        finally:
            del image.load
