"""The state dict: its format, and whether one fits a loader."""

import copy
import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from .._interruptions import pass_on_interruption
from .._log import logger
from .._ranks import rank_and_world_size
from . import dials, lightning, plain, recorder
from .cursor import stateful_parts, states_of
from .journal import Journal

VERSION = 1
IS_OPTIONAL = recorder.IS_OPTIONAL
_REPLAYED = ("fetched", "failed", "index")


def _length(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception as error:
        pass_on_interruption(error)
        return None


def _shape_of(loader: DataLoader[Any]) -> dict[str, Any]:
    """What has to be the same when a state is loaded, under the names that an error gives."""
    is_iterable, sampler = isinstance(loader.dataset, IterableDataset), loader._index_sampler
    names = (type(part).__name__ for _, part in dials.samplers_in(sampler))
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


def _own_dials(loader: DataLoader[Any]) -> dials.Dials:
    """Those of this process that are not the trainer's to restore."""
    found = dials.of_sampler(loader._index_sampler) | dials.of_code(
        loader.dataset, loader.collate_fn
    )
    if isinstance(loader.dataset, IterableDataset) and not dials.has_state(loader.dataset):
        found |= dials.counters_of(loader.dataset, "dataset")
    if loader.generator not in (None, dials.GLOBALS["torch"]):
        found["generator"] = loader.generator
    return {name: dial for name, dial in found.items() if name not in dials.GLOBALS}


def _seeds_of(loader: DataLoader[Any]) -> list[int]:
    """They tell whether two ranks are seeded alike."""
    found = [loader.generator, *dials.of_sampler(loader._index_sampler).values()]
    generators = [dial for dial in found if type(dial) is torch.Generator]
    return [each.initial_seed() for each in generators or [torch.default_generator]]


def _describe(loader: DataLoader[Any], journal: Journal | None) -> dict[str, Any]:
    state: dict[str, Any] = {
        "loader": _shape_of(loader),
        "rank": rank_and_world_size()[0],
        "seeds": _seeds_of(loader),
        "dials": dials.read(_own_dials(loader)),
    }
    is_between = journal is None or journal.is_finished
    if is_between:
        state["samplers"] = states_of(stateful_parts(loader._index_sampler))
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


def save(loader: DataLoader[Any], journal: Journal | None) -> dict[str, Any]:
    """`journal` is of the loader's latest iterator. It never raises."""
    try:
        state = plain.encode(_describe(loader, journal))
        pickle.dumps(state)
    except Exception as error:
        pass_on_interruption(error)
        reason = str(error) if type(error) in (RuntimeError, NotImplementedError) else repr(error)
        message = (
            f"The loader's place was not saved, since {reason}. With this state, it will begin "
            "its epoch again."
        )
        if lightning.is_saving():  # The user has not asked for it.
            logger.warning(message)
        else:
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        state = {"unsaved": reason}
    return {plain.STATE_KEY: VERSION, **state}


def _decoded(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"state_dict should be a dict, but is a {type(given).__name__}")
    if plain.STATE_KEY not in given:
        raise ValueError("state_dict is not one that a ringloader.DataLoader has saved")
    if (version := given[plain.STATE_KEY]) != VERSION:
        raise ValueError(
            f"state_dict has format {version!r}, but this ringloader reads only {VERSION}"
        )
    state: dict[str, Any] = plain.decode(dict(given))
    return state


def _require_fit(loader: DataLoader[Any], saved: dict[str, Any]) -> None:
    for name, value in _shape_of(loader).items():
        if saved[name] != value:
            raise ValueError(
                f"the state does not fit this loader: it was saved with {name} = {saved[name]}, "
                f"which is now {value}"
            )


def _keep_only_the_place(state: dict[str, Any], loader: DataLoader[Any], rank: int) -> None:
    """What is the other rank's own would give this one the same samples or draws as that."""
    warnings.warn(
        f"Rank {rank} is loading the loader's state of rank {state['rank']}. It goes on at the "
        "same batch, but with other augmentations than an uninterrupted run, and in another order "
        "if the ranks' seeds differ. To be exact, save a state on each rank.",
        RuntimeWarning,
        stacklevel=6,
    )
    is_alike, own = state["seeds"] == _seeds_of(loader), _own_dials(loader)
    shared = {"generator", *dials.of_sampler(loader._index_sampler)} if is_alike else set()
    shared |= {name for name, dial in own.items() if type(dial) is dials.Counter}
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


def _journal_of(state: dict[str, Any]) -> Journal:
    journal = Journal()
    journal.base_seed, journal.place = state.get("base_seed"), state.get("place")
    journal.next_worker = state.get("next_worker", 0)
    journal.records = dict(enumerate(map(recorder.packed, state.get("workers", []))))
    if journal.place and not journal.place.keys() >= {"pulled", "pending", "marks", "digests"}:
        raise KeyError("place")
    return journal


def load(loader: DataLoader[Any], given: Any) -> dict[str, Any] | None:
    """Sets what lives in this process, and returns what `resume` needs. None means a new epoch."""
    if not lightning.is_loading():
        return _load(loader, given)
    try:
        state = _load(loader, given)
    except Exception as error:  # A sampler's own `load_state_dict` may raise anything.
        pass_on_interruption(error)
        lightning.report_lost_place(error)
        return None
    for part in () if state is None else (state, *state.get("workers", ())):
        part[IS_OPTIONAL] = True
    return state


def _load(loader: DataLoader[Any], given: Any) -> dict[str, Any] | None:
    try:
        state = _decoded(given)
        if "unsaved" in state:
            message = f"The loader begins its epoch again, since {state['unsaved']}."
            if lightning.is_loading():
                logger.warning(message)
            else:
                warnings.warn(message, RuntimeWarning, stacklevel=5)
            return None
        _require_fit(loader, state["loader"])
        if state["rank"] != (rank := rank_and_world_size()[0]):
            _keep_only_the_place(state, loader, rank)
        _journal_of(state)
        values = dict(state["dials"])
    except plain.DAMAGE as error:
        pass_on_interruption(error)
        raise ValueError(f"state_dict is damaged: {error!r}") from error
    own = _own_dials(loader)
    if missing := values.keys() - own.keys():
        warnings.warn(
            f"The state has {', '.join(sorted(missing))}, which this loader does not have, so its "
            "batches may be others. Make generators in __init__.",
            RuntimeWarning,
            stacklevel=5,
        )
    parts = stateful_parts(loader._index_sampler)
    for part, saved in zip(parts, state.get("samplers", []), strict=False):
        with dials.put_back(dials.GLOBALS):
            dials.load_at_end(part, saved)
    dials.write(own, values)
    return state


def resume(state: dict[str, Any]) -> Journal:
    """The journal for the first iterator after `load`."""
    return _journal_of(copy.deepcopy(state))
