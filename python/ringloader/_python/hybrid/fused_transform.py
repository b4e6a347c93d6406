"""Applies one transform, usually a Compose, with fused chains for as many steps as can be."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from ringloader._compat.fallbacks import NotNative, never_fails, note_fallback, tolerating
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import STAND_INS
from ringloader._plan.program.images import Form, ImageNode, Origin
from ringloader._plan.program.nodes import Node, Position, itself
from ringloader._plan.program.values import PATHS
from ringloader._plan.tracer.tracer import Tracer
from ringloader._plan.vision.known import children_of
from ringloader._runtime.errors import FilePath
from .fused_chain import FORMS, FusedChain, Workspace, longest_chain
from .patches import TRANSFORMS


def _call_as_stock(step: Any, value: Any) -> object:
    original = STAND_INS.get(type(step).__call__) if type(step) in TRANSFORMS else None
    return step(value) if original is None else original(step, value)


def _is_image(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, Image.Image) and kind.__module__.startswith("PIL.")


@never_fails
def _forwarded(guards: Guards, wrapper: object) -> list[Any]:
    """The known transforms that it takes an RGB image through, if that is all that it does."""
    tracer, source = Tracer(guards, Position()), Node(itself, (), None)
    image = ImageNode(source, [Origin(source, source, True, Form.RGB)])
    result = tracer.call(wrapper, [image], {})
    calls = result.origins[0].calls if isinstance(result, ImageNode) else ()
    if not calls or len(calls) != sum(map(len, tracer.program.phases)):
        raise NotNative("it does more than to forward an image")
    return [call.transform for call in calls]


class FusedTransform:
    def __init__(self, transform: object) -> None:
        """One that is not among `TRANSFORMS` has to get an RGB image, and may have no `steps`."""
        self.guards = Guards()
        self.members: set[int] = set()  # The ids of its steps and containers.
        self.steps: list[Any] = []
        with tolerating(NotNative):
            is_known = type(transform) in TRANSFORMS
            guards = self.guards
            self.steps = self._flatten(transform, 0) if is_known else _forwarded(guards, transform)
        self._chains: dict[tuple[int, str], FusedChain | None] = {}
        self._plans_left = 8 * len(self.steps)

    def _flatten(self, transform: object, depth: int) -> list[Any]:
        self.members.add(id(transform))
        try:
            children = children_of(self.guards, transform) if depth < 16 else None
        except NotNative:
            children = None
        if children is None:
            return [transform]
        return [step for child in children for step in self._flatten(child, depth + 1)]

    def forget_refusals(self) -> None:
        self._chains = {key: fused for key, fused in self._chains.items() if fused is not None}
        self._plans_left = 8 * len(self.steps)

    def chain_at(self, place: int, mode: str) -> FusedChain | None:
        key = place, mode
        fused = self._chains.get(key)
        if key not in self._chains or (fused is not None and not fused.guards.hold()):
            # A transform whose arguments change all the time is not worth it.
            self._plans_left -= 1
            steps = self.steps[place:] if self._plans_left >= 0 else []
            fused = self._chains[key] = longest_chain(steps, mode)
        return fused

    def plan_ahead(self) -> list[str]:
        """As if each step got an RGB image, until one makes a tensor. Describes the chains."""
        found: list[str] = []
        place = 0
        while place < len(self.steps):
            fused = self.chain_at(place, "RGB") or self.chain_at(place, "L")
            found += fused.chain.descriptions if fused else ()
            if fused and not _is_image(fused.example):
                break
            place += fused.length if fused else 1
        return found

    def apply(self, value: Any, workspace: Workspace, place: int = 0) -> Any:
        while place < len(self.steps):
            is_known = _is_image(value) and value.mode in FORMS
            fused = self.chain_at(place, value.mode) if is_known else None
            result = fused and self._try(fused, value, workspace, place)
            if fused is None or result is None:
                value, place = _call_as_stock(self.steps[place], value), place + 1
            else:
                value, place = result, place + fused.length
        return value

    def load(
        self, path: FilePath, contents: bytes | None, decode: Callable[[], Any], space: Workspace
    ) -> Any:
        """Of a file, which `decode` makes an RGB image of if the first chain cannot take it."""
        fused = self.chain_at(0, "RGB") if type(path) in PATHS else None
        if fused is not None and (sample := fused.on_file(path, space, contents)) is not None:
            return self.apply(sample, space, fused.length)
        return self.apply(decode(), space)

    def _try(self, fused: FusedChain, image: Any, workspace: Workspace, place: int) -> object:
        before = image.mode, image.size
        try:
            image.load()
        except Exception as error:
            note_fallback(error)
            failure = error
        else:
            return fused.on_image(image, workspace) if (image.mode, image.size) == before else None

        # A second attempt to load could succeed, with half an image. Stock makes some draws first.
        def fail() -> None:
            raise failure

        image.load = fail
        try:
            value = image
            for step in self.steps[place : place + fused.length]:
                value = _call_as_stock(step, value)
            return value
        finally:
            del image.load
