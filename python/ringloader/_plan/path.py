"""`choose_path()`, the one place that decides which backend makes a loader's batches."""

from typing import NamedTuple, Protocol, TypeAlias, cast

from torch.utils.data import default_collate

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.loader import Loader, has_iterable_dataset
from ringloader._compat.scheduler import why_plain_stock
from ringloader._runtime.options import Remote
from ringloader._runtime.requests import gives_ints
from ringloader._runtime.resources import Resources
from ringloader._storage.shares import is_shards
from .guards import name_of
from .planner import Plan, start_method
from .program.sources import SourceData, room_for_copies
from .proofs import Planner
from .script.placement import require_light
from .script.script import Script
from .script.tracer import HasImages
from .seeding import InitProbe

_MOST_UNBATCHABLE = 32
_NOTHING_TO_GAIN = "it makes no array, so a script would be no faster"
_UNKNOWN_INDICES = "the dataset depends on its index's type, and the sampler is unknown"


class NativePath(NamedTuple):
    plan: Plan
    data: SourceData | None = None
    """The snapshot that stands for the workers' view of the data. None without workers."""
    streams: list[_core.Stream] | None = None
    """One for each worker. None until real workers have run the `worker_init_fn`."""


class PythonPath(NamedTuple):
    """The user's code runs where stock would run it. With native transforms it is called hybrid."""

    reason: str
    script: Script | None = None
    """It runs there in place of that code, or of all but the collate function."""


class ScriptPath(NamedTuple):
    script: Script
    data: SourceData | None = None  # As for a `NativePath`.


class StockPath(NamedTuple):
    reason: str


class RemotePath(NamedTuple):
    remote: Remote


Path: TypeAlias = NativePath | ScriptPath | PythonPath | StockPath | RemotePath


class Launch(Protocol):
    """What `iter()` may do to find the path, and `explain()` may not."""

    def draw_base_seed(self) -> int: ...
    def start_workers(self, probe: InitProbe) -> None: ...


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
    except NotNative as refusal:
        return PythonPath(refusal.reason())
    # This starts the sampler, which may change the dataset before stock's workers start.
    base_seed = launch.draw_base_seed() if launch and loader.num_workers else 0
    plan, path = planner.plan_for(loader), None
    if plan is None and has_iterable_dataset(loader):
        return PythonPath(cast(NotNative, planner.plan.refusal).reason())
    if plan is None or not planner.is_faster_than_a_script(plan, loader, resources):
        path = _script_path(loader, planner, resources, base_seed)
    if plan is None or isinstance(path, ScriptPath):
        return path or _python_path(loader, planner, resources)
    try:
        return _native_path(loader, planner, resources, plan, base_seed, launch)
    except NotNative as refusal:
        return path or PythonPath(refusal.reason())


def _native_path(
    loader: Loader,
    planner: Planner,
    resources: Resources,
    plan: Plan,
    base_seed: int,
    launch: Launch | None,
) -> NativePath:
    if loader.num_workers == 0:
        plan.sources.check()
        return NativePath(plan)
    data = _snapshot(loader, plan, resources)
    streams = planner.seeding.streams(loader, plan, data, base_seed)
    if streams is None and has_iterable_dataset(loader):
        raise NotNative(f"the worker_init_fn {name_of(loader.worker_init_fn)} has to run")
    if launch is None:
        return NativePath(plan, data, streams)
    if streams is None:
        launch.start_workers(probe := InitProbe(loader, plan, data))
        streams = planner.seeding.streams_after(probe)
    return NativePath(plan, plan.sources.begin(data, resources.gatherer, loader.timeout), streams)


def _takes_scripts(resources: Resources) -> bool:
    return not resources.skip and resources.options.fetch_threads == 1


def _script_path(
    loader: Loader, planner: Planner, resources: Resources, base_seed: int
) -> ScriptPath | PythonPath | None:
    script = (
        planner.script.of(loader.dataset, loader.collate_fn) if _takes_scripts(resources) else None
    )
    if script is None:
        return None
    if loader.num_workers == 0:
        return ScriptPath(script) if script.has_arrays else PythonPath(_NOTHING_TO_GAIN)
    forked = start_method(loader) == "fork"
    try:
        if reason := script.needs_workers or (None if forked else script.needs_fork):
            raise NotNative(reason)
        if script.needs_ints and not gives_ints(loader.batch_sampler):
            raise NotNative(_UNKNOWN_INDICES)
        if loader.worker_init_fn is not None:
            planner.seeding.require_only_seeds(loader, base_seed)
            if script.generators:
                raise NotNative(f"it draws, and {name_of(loader.worker_init_fn)} seeds the workers")
        try:
            data = script.sources.snapshot(forked, room_for_copies(False, 0), resources.gatherer)
        except NotNative as refusal:  # The data is no longer plain.
            return PythonPath(refusal.reason())
        require_light(script, loader, data)
        return ScriptPath(script, data)
    except NotNative as refusal:
        return PythonPath(refusal.reason(), script if forked else None)


def _python_path(loader: Loader, planner: Planner, resources: Resources) -> PythonPath:
    """A script gets further than a program, unless there are images."""
    refusal = planner.script.refusal if _takes_scripts(resources) else None
    if refusal is None or isinstance(refusal, HasImages):
        return PythonPath(cast(NotNative, planner.plan.refusal).reason())
    may_make_samples = loader.collate_fn is not default_collate
    may_make_samples &= loader.num_workers == 0 or start_method(loader) == "fork"
    return PythonPath(
        refusal.reason(), planner.samples.of(loader.dataset, None) if may_make_samples else None
    )


def _require_native_arguments(loader: Loader) -> None:
    """Stock's iterator also has to raise its own errors about arguments."""
    if has_iterable_dataset(loader) and not is_shards(loader.dataset):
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
        raise NotNative(_UNKNOWN_INDICES)
    room = room_for_copies(bool(plan.collation.images), loader.num_workers)
    data = plan.sources.snapshot(forked, room, resources.gatherer)
    for source in data.frozen if plan.reads_in_vain else ():
        raise NotNative(f"{source.label} cannot be copied, and a sample uses a large part of it")
    return data
