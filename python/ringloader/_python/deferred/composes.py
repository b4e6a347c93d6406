"""The patch of torchvision's Compose, which runs fused chains in place of known transforms."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from ringloader._plan.guards import Guards, same_objects
from ringloader._plan.patch_detection import require_attributes
from .fused import FORMS, Fused, fuse
from .patches import Patch, standing_in
from .workspace import here

COMPOSES = v1.Compose, v2.Compose
# Planning costs as much as a few samples, so a Compose that is made anew for each gets no plan.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS = 256


class _Plan:
    def __init__(self, compose: Any, mode: str) -> None:
        self.compose, self.steps = compose, tuple(compose.transforms)
        self.by_place: dict[int, Fused] = {f.places.start: f for f in fuse(self.steps, mode)}
        self.is_stale = False

    def fits(self) -> bool:
        steps = vars(self.compose).get("transforms")
        return type(steps) in (list, tuple) and same_objects(self.steps, steps)


class ComposePlans:
    """Those of one loader."""

    def __init__(self) -> None:
        self._plans: dict[tuple[int, str], _Plan] = {}
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._plans_left = _MOST_PLANS

    def plan_ahead(self, found: Sequence[Any]) -> None:
        """So that forked workers need not. It forgets all other plans."""
        kept = {(id(compose), mode) for compose in found for mode in FORMS}
        self._plans = {
            key: plan
            for key, plan in self._plans.items()
            if key in kept
            and plan.by_place
            and all(f.guards.hold() for f in plan.by_place.values())
        }
        self._plans_left = _MOST_PLANS
        for compose in found:
            self._calls[compose] = _CALLS_BEFORE_A_PLAN
            self.of(compose, "RGB")
            self._calls[compose] = _CALLS_BEFORE_A_PLAN

    def of(self, compose: Any, mode: str) -> _Plan | None:
        if (plan := self._plans.get((id(compose), mode))) and not plan.is_stale and plan.fits():
            return plan
        if type(vars(compose).get("transforms")) not in (list, tuple):
            return None
        self._calls[compose] = calls = self._calls.get(compose, 0) + 1
        if calls < _CALLS_BEFORE_A_PLAN or self._plans_left <= 0:
            return None
        self._calls[compose], self._plans_left = 0, self._plans_left - 1
        plan = self._plans[id(compose), mode] = _Plan(compose, mode)
        return plan


@standing_in
def _compose(original: Callable[..., Any], compose: Any, *inputs: Any, **named: Any) -> object:
    workspace = here.workspace
    plans: ComposePlans | None = workspace and workspace.plans  # type: ignore[assignment]
    is_usual = type(compose) in COMPOSES and len(inputs) == 1 and not named
    is_image = is_usual and isinstance(inputs[0], Image.Image) and inputs[0].mode in FORMS
    if not (workspace and plans and is_image):
        return original(compose, *inputs, **named)
    value = inputs[0]
    if (plan := plans.of(compose, value.mode)) is None or not plan.by_place:
        return original(compose, value)
    skipped = range(0)
    for place, step in enumerate(compose.transforms):
        # The steps so far may have changed the later ones.
        if (fused := plan.by_place.get(place)) and (place == 0 or plan.fits()):
            if not fused.guards.hold():
                plan.is_stale = True
            elif (result := fused.apply(value, workspace)) is not None:
                value, skipped = result, fused.places
        value = value if place in skipped else step(value)
    return value


def patches(guards: Guards) -> Iterator[Patch]:
    for cls, name in zip(COMPOSES, ("__call__", "forward"), strict=True):
        require_attributes(guards, cls, name)
        yield Patch(cls, name, _compose)
