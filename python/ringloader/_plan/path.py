"""`choose_path()`, the one place that decides which backend makes a loader's batches."""

from typing import NamedTuple, Protocol, TypeAlias

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, note_fallback
from ringloader._compat.loader import Loader, has_iterable_dataset
from ringloader._compat.scheduler import why_plain_stock
from ringloader._runtime.options import Remote
from ringloader._runtime.requests import gives_ints
from ringloader._runtime.resources import Resources
from .guards import Guards, name_of
from .planner import Plan, make_plan, start_method
from .program.sources import SourceData, room_for_copies
from .seeding import InitProbe, Seeding

_MOST_UNBATCHABLE = 32


class NativePath(NamedTuple):
    plan: Plan
    data: SourceData | None = None
    """The snapshot that stands for the workers' view of the data. None without workers."""
    streams: list[_core.Stream] | None = None
    """One for each worker. None until real workers have run the `worker_init_fn`."""


class PythonPath(NamedTuple):
    """The user's code runs where stock would run it. With native transforms it is called hybrid."""

    reason: str


class StockPath(NamedTuple):
    reason: str


class RemotePath(NamedTuple):
    remote: Remote


Path: TypeAlias = NativePath | PythonPath | StockPath | RemotePath


class Launch(Protocol):
    """What `iter()` may do to find the path, and `explain()` may not."""

    def draw_base_seed(self) -> int: ...
    def start_workers(self, probe: InitProbe) -> None: ...


class Planner:
    """Keeps a loader's plan, or the reason that it has none, for as long as the guards hold."""

    def __init__(self) -> None:
        self.seeding = Seeding()
        self.plan: Plan | None = None
        self.refusal: str | None = None
        self._code: tuple[object, object] = None, None
        self._guards = Guards()

    def plan_for(self, loader: Loader) -> Plan:
        """Raises NotNative."""
        code, (dataset, collate_fn) = (loader.dataset, loader.collate_fn), self._code
        is_known = (self.plan or self.refusal) and code[0] is dataset and code[1] is collate_fn
        if not (is_known and self._guards.hold()):
            self.plan = self.refusal = None
            self._code, self._guards, self.seeding = code, Guards(), Seeding()
            try:
                self.plan = make_plan(*code, self._guards)
            except NotNative as refusal:
                note_fallback(refusal)
                self.refusal = str(refusal)
        if self.plan is None:
            raise NotNative(self.refusal)
        return self.plan


def choose_path(
    loader: Loader, planner: Planner, resources: Resources, launch: Launch | None = None
) -> Path:
    """Without a `launch` it draws nothing and starts nothing."""
    if reason := why_plain_stock(loader):
        return StockPath(reason)
    if resources.options.remote is not None:
        return RemotePath(resources.options.remote)
    try:
        _require_native_arguments(loader)
        if loader.num_workers == 0:
            (plan := planner.plan_for(loader)).sources.check()
            return NativePath(plan)
        # This starts the sampler, which may change the dataset before stock's workers start.
        base_seed = launch.draw_base_seed() if launch else 0
        plan = planner.plan_for(loader)
        data = _snapshot(loader, plan, resources)
        streams = planner.seeding.streams(loader, plan, data, base_seed)
        if launch is None:
            return NativePath(plan, data, streams)
        if streams is None:
            launch.start_workers(probe := InitProbe(loader, plan, data))
            streams = planner.seeding.streams_after(probe)
        data = plan.sources.begin(data, resources.gatherer, loader.timeout)
        return NativePath(plan, data, streams)
    except NotNative as refusal:
        return PythonPath(str(refusal))


def _require_native_arguments(loader: Loader) -> None:
    """Stock's iterator also has to raise its own errors about arguments."""
    if has_iterable_dataset(loader):
        raise NotNative(f"{name_of(loader.dataset)} is an IterableDataset")
    if loader.batch_sampler is None:
        raise NotNative("batch_size is None")
    if loader.num_workers == 0 and loader.timeout != 0:
        raise NotNative("a timeout needs workers")
    if loader.num_workers != 0 and (loader.num_workers < 0 or (loader.prefetch_factor or 0) < 1):
        raise NotNative("num_workers and prefetch_factor do not fit together")


def _snapshot(loader: Loader, plan: Plan, resources: Resources) -> SourceData:
    """Raises NotNative if only workers can do what stock's do."""
    forked, meter = start_method(loader) == "fork", resources.meter
    is_usual = meter.unbatchable > max(meter.native_batches, _MOST_UNBATCHABLE)
    if plan.collation.images and is_usual:
        raise NotNative("most batches held an image that left them to be made sample by sample")
    if plan.needs_fork is not None and not forked:
        raise NotNative(plan.needs_fork)
    if plan.program.position.has_fixed_type and not gives_ints(loader.batch_sampler):
        raise NotNative("the dataset depends on its index's type, and the sampler is unknown")
    room = room_for_copies(bool(plan.collation.images), loader.num_workers)
    data = plan.sources.snapshot(forked, room, resources.gatherer)
    for source in data.frozen if plan.reads_in_vain else ():
        raise NotNative(f"{source.label} cannot be copied, and a sample uses a large part of it")
    return data
