"""A loader's plan and script, kept from epoch to epoch."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ringloader._compat.fallbacks import NotNative, note_fallback
from ringloader._compat.loader import Loader
from ringloader._runtime.resources import Resources
from ringloader._storage.shares import is_shards
from .guards import Guards
from .planner import Plan, make_plan
from .script.placement import batch_size_of
from .script.script import make_script
from .seeding import Seeding

T = TypeVar("T")
_FEWEST_FOR_A_PROGRAM = {False: 64, True: 384}  # Samples in a batch, by whether they have windows.
_MOST_BYTES_FOR_A_SCRIPT = 2 << 20  # Threads gather a larger batch faster.


class Proof(Generic[T]):
    """Keeps what `make` gives, or the reason that it refuses, for as long as the guards hold."""

    def __init__(self, make: Callable[[object, object, Guards], T]) -> None:
        self.value: T | None = None
        self.refusal: NotNative | None = None
        self._make, self._guards = make, Guards()
        self._is_hopeless = False  # Whether it has refused again, as for a dataset with a counter.
        self._code: tuple[object, object] = None, None

    def of(self, dataset: object, collate_fn: object) -> T | None:
        is_same = dataset is self._code[0] and collate_fn is self._code[1]
        is_known = is_same and (self.value or self.refusal)
        if not (is_known and ((self.refusal and self._is_hopeless) or self._guards.hold())):
            self._is_hopeless = is_same and self.refusal is not None
            self.value = self.refusal = None
            self._code, self._guards = (dataset, collate_fn), Guards()
            try:
                self.value = self._make(dataset, collate_fn, self._guards)
            except NotNative as refusal:
                note_fallback(refusal)
                self.refusal = type(refusal)(refusal.reason())  # Without the frames that it held.
        return self.value


def _make_any_plan(dataset: object, collate_fn: object, guards: Guards) -> Plan:
    if not is_shards(dataset):
        return make_plan(dataset, collate_fn, guards)
    from .shards import make_plan_of_shards  # It needs torchvision.

    return make_plan_of_shards(dataset, collate_fn, guards)


class Planner:
    def __init__(self) -> None:
        self.seeding = Seeding()
        self.plan, self.script = Proof(_make_any_plan), Proof(make_script)
        self.samples = Proof(make_script)
        """For a collate function that is not understood."""
        self._judged: tuple[Plan | None, bool] = None, False

    def forget_refusals(self) -> None:
        self.plan.refusal = self.script.refusal = self.samples.refusal = None

    def plan_for(self, loader: Loader) -> Plan | None:
        earlier = self.plan.value
        if (plan := self.plan.of(loader.dataset, loader.collate_fn)) is not earlier:
            self.seeding = Seeding()
        return plan

    def is_faster_than_a_script(self, plan: Plan, loader: Loader, resources: Resources) -> bool:
        """A program works on whole batches, with threads, but each batch costs it more to begin."""
        collation = plan.collation
        if collation.is_direct or collation.images:
            return True
        size = batch_size_of(loader)
        has_windows = any(node.window for node in collation.gathers)
        if (
            size < _FEWEST_FOR_A_PROGRAM[has_windows]
            and size * collation.cost < _MOST_BYTES_FOR_A_SCRIPT
        ):
            return False
        if loader.num_workers and collation.is_packable:
            return True
        if self._judged[0] is not plan:
            self._judged = plan, collation.is_dense(plan.sources.live(), resources.gatherer)
        return self._judged[1]
