"""The state dict: its format, and whether one fits a loader."""

import copy
import pickle
from collections.abc import Mapping
from typing import Any, TypeAlias, cast

import torch
from torch.utils.data import IterableDataset

from ringloader._compat import lightning
from ringloader._compat.fallbacks import logger, note_fallback, pass_on_interruption, tolerating
from ringloader._compat.loader import Loader, index_sampler
from ringloader._compat.scheduler import why_plain_stock
from ringloader._runtime.errors import warn
from ringloader._runtime.ranks import rank_and_world_size
from . import encoding, handles, recorder
from .cursor import stateful_parts, states_of
from .journal import Journal

State: TypeAlias = dict[str, Any]
VERSION = 1
_REPLAYED = ("fetched", "failed", "index")


def _length(sized: Any) -> int | None:
    with tolerating(Exception):
        return len(sized)
    return None


def _shape_of(loader: Loader) -> State:
    """What has to be the same when a state is loaded, under the names that an error gives."""
    is_iterable, sampler = isinstance(loader.dataset, IterableDataset), index_sampler(loader)
    names = (type(part).__name__ for _, part in handles.samplers_in(sampler))
    return {
        "dataset": "iterable" if is_iterable else "map-style",
        "len(dataset)": None if is_iterable else _length(loader.dataset),
        "batch_size": loader.batch_size,
        "drop_last": bool(loader.drop_last),
        "sampler": None if is_iterable else " of ".join(names),
        "len(loader)": None if is_iterable else _length(sampler),
        "num_workers": int(loader.num_workers),
        "persistent_workers": bool(loader.persistent_workers),
        "generator": "none" if loader.generator is None else "its own",
        "world size": rank_and_world_size()[1],
    }


def own_handles(loader: Loader) -> handles.Handles:
    """Those of this process that are not the trainer's to restore."""
    found = handles.of_sampler(index_sampler(loader))
    found |= handles.of_code(loader.dataset, loader.collate_fn)
    if isinstance(loader.dataset, IterableDataset) and not handles.has_state(loader.dataset):
        found |= handles.counters_of(loader.dataset, "dataset")
    if loader.generator not in (None, handles.GLOBALS["torch"]):
        found["generator"] = loader.generator
    return {name: handle for name, handle in found.items() if name not in handles.GLOBALS}


def _seeds_of(loader: Loader) -> list[int]:
    """They tell whether two ranks are seeded alike."""
    found = [loader.generator, *handles.of_sampler(index_sampler(loader)).values()]
    sources = [handle for handle in found if type(handle) is torch.Generator]
    return [each.initial_seed() for each in sources or [torch.default_generator]]


def _describe(loader: Loader, journal: Journal | None) -> State:
    if reason := why_plain_stock(loader):
        raise RuntimeError(reason)
    state: State = {
        "loader": _shape_of(loader),
        "rank": rank_and_world_size()[0],
        "seeds": _seeds_of(loader),
        "dials": handles.read(own_handles(loader)),
    }
    is_between = journal is None or journal.is_finished
    if is_between:
        state["samplers"] = states_of(stateful_parts(index_sampler(loader)))
    if journal is None or (is_between and loader.num_workers and not loader.persistent_workers):
        return state
    if not recorder.can_record(loader.dataset):
        raise NotImplementedError("the place in an IterDataPipe cannot be saved")
    journal.settle()
    records = [dict(journal.record(worker)) for worker in range(max(loader.num_workers, 1))]
    for record in records:
        if "flaw" in record:
            raise RuntimeError(record["flaw"])
        if is_between:
            recorder.turn(record)
    state["workers"] = [recorder.unpacked(record) for record in records]
    if not is_between or loader.num_workers:
        state["base_seed"] = journal.base_seed
    if not is_between:
        cursor = journal.cursor
        turn = journal.next_worker if cursor is None else cursor.next_number()
        state["next_worker"], state["place"] = turn % len(records), cursor and cursor.save()
    return state


def _report(message: str, is_unasked: bool, stacklevel: int) -> None:
    """A warning can be set to stop the run, which a user who has not asked would not expect."""
    logger.warning(message) if is_unasked else warn(message, stacklevel + 1)


def save(loader: Loader, journal: Journal | None) -> State:
    """`journal` is of the loader's latest iterator. It never raises."""
    try:
        state = encoding.encode(_describe(loader, journal))
        pickle.dumps(state)
    except Exception as error:
        note_fallback(error)
        reason = str(error) if type(error) in (RuntimeError, NotImplementedError) else repr(error)
        message = (
            f"The loader's place was not saved, since {reason}. With this state, it will begin "
            "its epoch again."
        )
        _report(message, lightning.is_saving(), stacklevel=4)
        state = {"unsaved": reason}
    return {encoding.STATE_KEY: VERSION, **state}


def _decoded(given: object) -> State:
    if not isinstance(given, Mapping):
        raise TypeError(f"state_dict should be a dict, but is a {type(given).__name__}")
    if encoding.STATE_KEY not in given:
        raise ValueError("state_dict is not one that a ringloader.DataLoader has saved")
    if (version := given[encoding.STATE_KEY]) != VERSION:
        raise ValueError(
            f"state_dict has format {version!r}, but this ringloader reads only {VERSION}"
        )
    return cast(State, encoding.decode(dict(given)))


def _require_fit(loader: Loader, saved: dict[str, Any]) -> None:
    for name, value in _shape_of(loader).items():
        if saved[name] != value:
            raise ValueError(
                f"the state does not fit this loader: it was saved with {name} = {saved[name]}, "
                f"which is now {value}"
            )


def _keep_only_the_place(state: State, loader: Loader, rank: int) -> None:
    """What is the other rank's own would give this one the same samples or draws as that."""
    warn(
        f"Rank {rank} is loading the loader's state of rank {state['rank']}. It goes on at the "
        "same batch, but with other augmentations than an uninterrupted run, and in another order "
        "if the ranks' seeds differ. To be exact, save a state on each rank.",
        stacklevel=6,
    )
    is_alike, own = state["seeds"] == _seeds_of(loader), own_handles(loader)
    shared = {"generator", *handles.of_sampler(index_sampler(loader))} if is_alike else set()
    shared |= {name for name, handle in own.items() if type(handle) is handles.Counter}
    for values in (state["dials"], *(state.get("place") or {}).get("marks", ())):
        for name in values.keys() - shared:
            del values[name]
    if "base_seed" in state and not is_alike:
        state["base_seed"] = (state["base_seed"] + (rank << 20)) % (1 << 62)
    state.pop("samplers", None)
    records = state.get("workers", [])
    records[:] = [{key: record[key] for key in _REPLAYED if key in record} for record in records]
    if place := state.get("place"):
        place["digests"] = None
        for key in ("indices", "state", "inner"):
            place.pop(key, None)


def _journal_of(state: State) -> Journal:
    journal = Journal()
    journal.base_seed, journal.place = state.get("base_seed"), state.get("place")
    journal.next_worker = state.get("next_worker", 0)
    journal.records = dict(enumerate(map(recorder.packed, state.get("workers", []))))
    if journal.place and not journal.place.keys() >= {"pulled", "pending", "marks", "digests"}:
        raise KeyError("place")
    return journal


def load(loader: Loader, given: object) -> State | None:
    """Sets what lives in this process, and returns what `resume` needs. None means a new epoch."""
    if not lightning.is_loading():
        return _load(loader, given)
    try:
        state = _load(loader, given)
    except Exception as error:  # A sampler's own `load_state_dict` may raise anything.
        note_fallback(error)
        lightning.report_lost_place(error)
        return None
    for part in () if state is None else (state, *state.get("workers", ())):
        part[recorder.IS_OPTIONAL] = True
    return state


def _load(loader: Loader, given: object) -> State | None:
    try:
        state = _decoded(given)
        if reason := state.get("unsaved") or why_plain_stock(loader):
            _report(
                f"The loader begins its epoch again, since {reason}.", lightning.is_loading(), 5
            )
            return None
        _require_fit(loader, state["loader"])
        if state["rank"] != (rank := rank_and_world_size()[0]):
            _keep_only_the_place(state, loader, rank)
        _journal_of(state)
        values = dict(state["dials"])
    except encoding.DAMAGE as error:
        pass_on_interruption(error)
        raise ValueError(f"state_dict is damaged: {error!r}") from error
    own = own_handles(loader)
    if missing := values.keys() - own.keys():
        warn(
            f"The state has {', '.join(sorted(missing))}, which this loader does not have, so its "
            "batches may be others. Make generators in __init__.",
            stacklevel=5,
        )
    parts = stateful_parts(index_sampler(loader))
    for part, saved in zip(parts, state.get("samplers", []), strict=False):
        with handles.put_back(handles.GLOBALS):
            handles.load_at_end(part, saved)
    handles.write(own, values)
    return state


def resume(state: State) -> Journal:
    """The journal for the first iterator after `load`."""
    return _journal_of(copy.deepcopy(state))


def is_ours(state: object) -> bool:
    return isinstance(state, dict) and encoding.STATE_KEY in state
