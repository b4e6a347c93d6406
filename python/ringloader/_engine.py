"""What a loader keeps from epoch to epoch, and how it chooses a path for the next."""

import copy
import dataclasses
import functools
import os
import sys
import uuid
from typing import TYPE_CHECKING, Any

import torch.utils.data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import _core
from ._cache import Cache
from ._caller import InCaller
from ._delivery.delivery import Delivery, describe
from ._explain import explain_native, explain_python
from ._facts import Facts, NotNative
from ._feed import Settings
from ._interruptions import pass_on_interruption
from ._meter import Meter
from ._native import WithoutWorkers, WithStreams
from ._options import own_options, remote_of
from ._plan import Plan, make_plan, require_native_arguments, start_method
from ._program.sources import Data, room_for_copies
from ._ranks import note_ranks
from ._reports import Explanation, Stats
from ._resume import lightning, state
from ._resume.journal import Journal
from ._sampling import gives_ints
from ._seeding import Seeding, Trial
from ._startup import StartupWatch
from ._workers.iterator import InWorkers
from ._workers.sizes import SlotSizes

if TYPE_CHECKING:
    from ._hybrid.kernels import Kernels
    from ._loader import DataLoader

_MOST_IRREGULAR_BATCHES = 32


class Engine:
    def __init__(self) -> None:
        self.meter = Meter()
        self.cache = Cache()
        self._epochs = 0
        self._refusal: tuple[object, Facts, str] | None = None
        """A dataset that has no plan, what has led to that, and the reason."""
        self._kernels: Kernels | None = None
        self._is_hybrid: bool | None = None
        self._plan: Plan | None = None
        self._collate_fn: object = None
        self._seeding = Seeding()
        self._startup = StartupWatch()
        self._settings: Settings | None = None
        self._settings_key: tuple[Any, ...] = ()
        self._journal: Journal | None = None
        self._loaded: tuple[Any, dict[str, Any]] | None = None
        """A state that no iterator has taken up yet, as it was given and as it was read."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a loader starts afresh."""
        return Engine, ()

    def _current_plan(self, loader: "DataLoader[Any]") -> Plan:
        require_native_arguments(loader)
        plan = self._plan
        same = plan and plan.dataset is loader.dataset and self._collate_fn is loader.collate_fn
        if plan is None or not same or not plan.facts.hold():
            self._plan, self._seeding = None, Seeding()
            plan = self._plan = self._new_plan(loader)
        return plan

    def _new_plan(self, loader: "DataLoader[Any]") -> Plan:
        if self._refusal is not None and not self._is_time_to_look_again():
            dataset, facts, reason = self._refusal
            if dataset is loader.dataset and self._collate_fn is loader.collate_fn and facts.hold():
                raise NotNative(reason)
        self._refusal, self._is_hybrid = None, None
        self._collate_fn, facts = loader.collate_fn, Facts()
        try:
            return make_plan(loader.dataset, loader.collate_fn, facts)
        except NotNative as refusal:
            self._refusal = loader.dataset, facts, str(refusal)
            raise

    def _snapshot(self, loader: "DataLoader[Any]", plan: Plan, settings: Settings) -> Data:
        """Raises NotNative if only workers can do what stock's do."""
        forked = start_method(loader) == "fork"
        irregular = self.meter.irregular_batches
        is_usual = irregular > max(self.meter.native_batches, _MOST_IRREGULAR_BATCHES)
        if plan.collation.images and is_usual:
            raise NotNative("most batches held an image that left them to be made sample by sample")
        if plan.needs_fork is not None and not forked:
            raise NotNative(plan.needs_fork)
        if plan.program.position.has_fixed_type and not gives_ints(loader.batch_sampler):
            raise NotNative("the dataset depends on its index's type, and the sampler is unknown")
        room = room_for_copies(bool(plan.collation.images), loader.num_workers)
        data = plan.sources.snapshot(forked, room, settings.gatherer)
        for source in data.frozen if plan.reads_in_vain else ():
            raise NotNative(
                f"{source.label} cannot be copied, and a sample uses a large part of it"
            )
        return data

    def _current_settings(self, *key: Any) -> Settings:
        threads, prefetch_factor, skip, *_ = key
        key = *key, os.getpid(), note_ranks()
        if self._settings is None or self._settings_key != key:
            ring, depth = _core.Ring(), (prefetch_factor or 0) + 1
            # The consumer helps with a batch that it waits for.
            count = threads or _core.default_thread_count()
            gatherer = _core.Gatherer(ring, max(count - 1, int(depth > 1)), count)
            self._settings = Settings(
                ring, gatherer, threads, depth, skip, self.meter, SlotSizes(), self.cache
            )
            self._settings_key = key
        if self._plan is not None and self._plan.decoding is None:
            fields = len(self._plan.collation.gathers) + 2 * self._plan.collation.views
            self._settings.ring.keep_warm((self._settings.depth + 2) * fields)
        return self._settings

    def _current_kernels(self, loader: "DataLoader[Any]") -> "Kernels | None":
        """None if no transform can be found that would gain by them."""
        if "torchvision.transforms" not in sys.modules:
            return None
        if self._is_hybrid is None or self._is_hybrid or self._is_time_to_look_again():
            from ._hybrid.kernels import Kernels

            self._kernels = self._kernels or Kernels()
            self._is_hybrid = self._kernels.prepare(loader.dataset, loader.collate_fn)
        return self._kernels if self._is_hybrid else None

    def _is_time_to_look_again(self) -> bool:
        """For a faster path, which can cost more than a small epoch: at epochs 1, 2, 4, 8..."""
        return self._epochs.bit_count() <= 1

    def iterate(self, loader: "DataLoader[Any]") -> _BaseDataLoaderIter:
        self._epochs += 1
        return self.meter.start(lambda: self._iterate(loader))

    def _iterate(self, loader: "DataLoader[Any]") -> _BaseDataLoaderIter:
        journal = Journal() if self._loaded is None else state.resume(self._loaded[1])
        journal.is_kept = getattr(type(loader), "_has_state", False)
        try:
            iterator = self._new_iterator(loader, journal)
        except Exception as error:  # A sampler's own `load_state_dict` may raise anything.
            pass_on_interruption(error)
            if self._loaded is None or not self._loaded[1].get(state.IS_OPTIONAL):
                raise
            lightning.report_lost_place(error)
            self._loaded = None
            return self._iterate(loader)
        self._journal, self._loaded = journal, None
        return iterator

    def save(self, loader: "DataLoader[Any]") -> dict[str, Any]:
        if self._loaded is not None:
            return copy.deepcopy(dict(self._loaded[0]))
        return state.save(loader, self._journal)

    def load(self, loader: "DataLoader[Any]", given: Any) -> None:
        if isinstance(given, dict) and not given:  # As torchdata takes it.
            self._loaded = None
            return
        read = state.load(loader, given)
        self._journal = None
        self._loaded = None if read is None else (copy.deepcopy(given), read)
        kept: Any = loader._iterator
        if kept is not None:
            kept._shutdown_workers()
            loader._iterator = None
        if read is not None and "place" in read and lightning.goes_on_to_the_next_epoch():
            iter(loader)  # Left as Lightning left the saved one.

    @functools.cached_property
    def _token(self) -> str:
        return uuid.uuid4().hex

    def _new_iterator(self, loader: "DataLoader[Any]", journal: Journal) -> _BaseDataLoaderIter:
        options = _options(loader)
        self.cache.follow(loader)
        *_, pins, device = options
        begun = delivery = None
        if pins or device is not None:
            delivery = Delivery(self._current_settings(*options).ring, pins, device)
        if (remote := remote_of(loader)) is not None:
            remote._started()
            from ._ray.iterator import OnRay

            settings = self._current_settings(*options)
            return OnRay(loader, remote, self._token, settings, delivery, journal)
        try:
            if loader.num_workers == 0:
                plan = self._current_plan(loader)
                plan.sources.check()
                current = functools.partial(self._current_settings, *options)
                return WithoutWorkers(loader, plan, current, delivery, journal)
            require_native_arguments(loader)
            # This starts the sampler, which may change the dataset before stock's workers start.
            begun = WithStreams(loader, journal)
            plan = self._current_plan(loader)
            settings = self._current_settings(*options)
            data = self._snapshot(loader, plan, settings)
            streams = self._seeding.streams(loader, plan, data, int(begun._base_seed))
            if streams is None:
                trial = Trial(loader, plan, data)
                workers = self._in_workers(loader, delivery, begun, journal, trial)
                if trial.objection is not None:
                    self._seeding.needs_workers = trial.objection
                    return workers
                workers._shutdown_workers()
                streams = trial.streams
            data = plan.sources.begin(data, settings.gatherer, loader.timeout)
        except NotNative:
            pass
        else:
            begun.start(loader, plan, data, streams, settings, delivery)
            return begun
        if loader.num_workers == 0:
            settings = self._current_settings(*options)
            return InCaller(loader, settings, self._kernels_for_epoch(loader), delivery, journal)
        torch.utils.data.DataLoader.check_worker_number_rationality(loader)
        return self._in_workers(loader, delivery, begun, journal)

    def _kernels_for_epoch(self, loader: "DataLoader[Any]") -> "Kernels | None":
        if (kernels := self._current_kernels(loader)) is not None:
            files = kernels.file_count
            kernels.cache = self.cache.for_epoch(files) if files else None
        return kernels

    def _in_workers(
        self,
        loader: "DataLoader[Any]",
        delivery: Delivery | None,
        begun: WithStreams | None,
        journal: Journal,
        trial: Trial | None = None,
    ) -> InWorkers:
        settings = self._current_settings(*_options(loader))
        kernels = self._kernels_for_epoch(loader)
        return InWorkers(loader, settings, kernels, delivery, self._startup, begun, journal, trial)

    def report(self, loader: "DataLoader[Any]") -> Stats:
        return self.meter.report(loader, self.cache.usage())

    def explain(self, loader: "DataLoader[Any]") -> Explanation:
        if not isinstance(loader._iterator, InWorkers):  # Whose workers keep the one they have.
            self.cache.follow(loader)
        note_ranks()
        path = self._explain_path(loader)
        *_, pins, device = options = _options(loader)
        lines = describe(self._current_settings(*options).ring, pins, device)
        if remote_of(loader) is None and self._reads_files(path):
            lines.insert(0, ("cache", self.cache.describe()))
        return dataclasses.replace(path, _details=(*path._details, *lines))

    def _reads_files(self, explanation: Explanation) -> bool:
        if explanation.path == "native":
            return self._plan is not None and self._plan.decoding is not None
        return explanation.path == "hybrid" and bool(self._kernels and self._kernels.file_count)

    def _explain_path(self, loader: "DataLoader[Any]") -> Explanation:
        if (remote := remote_of(loader)) is not None:
            remote._started()
            from ._ray.iterator import explain

            return explain(loader, remote, self._token)
        kept, (threads, *_) = loader._iterator, _options(loader)
        if isinstance(kept, WithStreams):
            return explain_native(loader, kept.plan, kept._feed.data, threads, False)
        self._refusal = self._is_hybrid = None
        try:
            plan, data, needs_trial = self._current_plan(loader), None, False
            if loader.num_workers == 0:
                plan.sources.check()
            else:
                data = self._snapshot(loader, plan, self._current_settings(*_options(loader)))
                needs_trial = self._seeding.streams(loader, plan, data, 0) is None
            if kept is not None:
                raise NotNative("persistent workers are running already")
        except NotNative as refusal:
            reason = str(refusal)
        else:
            return explain_native(loader, plan, data, threads, needs_trial)
        kernels = self._current_kernels(loader)
        return explain_python(loader, reason, kernels.descriptions if kernels else [])


def engine_of(loader: Any) -> Engine:
    """Of any DataLoader. A framework that copies a loader's public attributes leaves it behind."""
    try:
        return loader.__dict__["_ringloader"]  # type: ignore[no-any-return]
    except KeyError:
        return loader.__dict__.setdefault("_ringloader", Engine())  # type: ignore[no-any-return]


def _options(loader: "DataLoader[Any]") -> tuple[int | None, int | None, bool, bool, Any]:
    """A change to any of them brings a new ring."""
    own = own_options(loader)
    skip, device = own.get("on_error") == "skip", own.get("device") if "_moves" in own else None
    return own.get("num_threads"), loader.prefetch_factor, skip, bool(loader.pin_memory), device
