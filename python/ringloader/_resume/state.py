"""The state dict: its format, and whether one fits a loader."""

import copy
import pickle
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset

from ringloader._compat import lightning
from ringloader._compat.fallbacks import logger, note_fallback, pass_on_interruption, tolerating
from ringloader._compat.loader import Loader, index_sampler
from ringloader._compat.scheduler import why_plain_stock
from ringloader._runtime.errors import warn
from ringloader._runtime.ranks import rank_and_world_size
from ringloader._storage.shares import is_shards
from . import encoding, handles, layouts, orders, recorder
from .cursor import stateful_parts, states_of
from .journal import Journal

State: TypeAlias = dict[str, Any]
VERSION = 2
_REPLAYED = ("fetched", "failed", "index", "shards")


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


def _progress(journal: Journal, workers: int, is_between: bool) -> State:
    journal.settle()
    records = [dict(journal.record(worker)) for worker in range(max(workers, 1))]
    for record in records:
        if "flaw" in record:
            raise RuntimeError(record["flaw"])
        if is_between:
            recorder.turn(record)
    state: State = {"workers": records}
    if not is_between or workers:
        state["base_seed"] = journal.base_seed
    if not is_between:
        cursor = journal.cursor
        turn = journal.next_worker if cursor is None else cursor.next_number()
        state["next_worker"], state["place"] = turn % len(records), cursor and cursor.save()
    return state


def place_keeper(loader: Loader, journal: Journal) -> Callable[[], None]:
    """To be called before each batch, if the trainer may save while it holds one unused."""
    own, workers = own_handles(loader), loader.num_workers

    def keep() -> None:
        try:
            journal.before_last = {"dials": handles.read(own), **_progress(journal, workers, False)}
        except Exception as error:
            note_fallback(error)
            journal.before_last = error

    return keep


def _describe(loader: Loader, journal: Journal | None) -> State:
    if reason := why_plain_stock(loader):
        raise RuntimeError(reason)
    state: State = {
        "loader": _shape_of(loader),
        "rank": rank_and_world_size()[0],
        "seeds": _seeds_of(loader),
        "dials": handles.read(own_handles(loader)),
        "order": orders.describe(index_sampler(loader)),
    }
    if is_shards(dataset := cast(Any, loader.dataset)):
        state["split"], state["shards"] = list(dataset._rank()), layouts.shape_of_shards(dataset)
    earlier = journal.before_last if journal and lightning.holds_an_unused_batch() else None
    if isinstance(earlier, Exception):
        raise earlier
    is_between = journal is None or (journal.is_finished and earlier is None)
    if is_between:
        state["samplers"] = states_of(stateful_parts(index_sampler(loader)))
    if journal is None or (is_between and loader.num_workers and not loader.persistent_workers):
        return state
    if not recorder.can_record(loader.dataset):
        raise NotImplementedError("the place in an IterDataPipe cannot be saved")
    state |= earlier or _progress(journal, loader.num_workers, is_between)
    return state | {"workers": [*map(recorder.unpacked, state["workers"])]}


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


def _decoded(given: object, loader: Loader) -> State:
    if not isinstance(given, Mapping):
        raise TypeError(f"state_dict should be a dict, but is a {type(given).__name__}")
    if encoding.STATE_KEY not in given:
        raise ValueError("state_dict is not one that a ringloader.DataLoader has saved")
    if (version := given[encoding.STATE_KEY]) not in (1, VERSION):
        raise ValueError(
            f"state_dict has format {version!r}, but this ringloader reads only up to {VERSION}"
        )
    state = cast(State, encoding.decode(dict(given)))
    return _from_format_1(state, loader) if version == 1 else state


def _from_format_1(state: State, loader: Loader) -> State:
    """It does not describe the order, and counts only the batches of a `TarShards`."""
    if "unsaved" in state:
        return state
    saved, order = state["loader"], orders.describe(index_sampler(loader))
    if order is not None and saved["sampler"] == _shape_of(loader)["sampler"]:
        is_split = order["kind"] == "distributed" and saved["world size"] > 1
        split = [state["rank"], saved["world size"]] if is_split else order["split"]
        size = saved["batch_size"] or order["batch_size"]
        state["order"] = order | {"split": split, "batch_size": size}
    for record in state.get("workers", ()) if is_shards(loader.dataset) else ():
        record["shards"] = {"given": record.get("fetched", 0) * (record.get("index") or 1)}
    return state


def _keep_only_the_place(state: State, loader: Loader, rank: int) -> None:
    """What is the other rank's own would give this one the same samples or draws as that."""
    is_alike, own = state["seeds"] == _seeds_of(loader), own_handles(loader)
    message = (
        f"Rank {rank} is loading the loader's state of rank {state['rank']}. It goes on at the "
        "same batch, but with other augmentations than an uninterrupted run"
    )
    if "place" in state and not (is_alike or layouts.is_the_same_for_any_seed(loader)):
        warn(f"{message}, and in another order. Save a state on each rank, or seed them alike.", 6)
    elif "place" in state:
        logger.info("%s.", message)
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
    for record in records:
        for key in ("mark", "has_failed"):
            record.get("shards", {}).pop(key, None)
    if place := state.get("place"):
        place["digests"] = None
        for key in ("indices", "state", "inner"):
            place.pop(key, None)
        if "rest" in place and not (is_alike or layouts.is_the_same_for_any_seed(loader)):
            place["rest"] = {"seed": state["base_seed"], "start": place["rest"]["start"]}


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


def with_other_ranks(state: State) -> State:
    """Lightning keeps only the first rank's state, so that one takes the others along."""
    ranks = lightning.ranks_that_save()
    if not (ranks > 1 and dist.is_initialized() and ranks == dist.get_world_size()):
        return state
    states: list[Any] = [None] * ranks
    dist.all_gather_object(states, {key: state[key] for key in state.keys() - {"other_ranks"}})
    return state | {"other_ranks": states[1:]} if dist.get_rank() == 0 else state


def _own_part(given: object, loader: Loader) -> tuple[State, list[State]]:
    """The state that this rank starts from, and those of all ranks if they are known."""
    state = _decoded(given, loader)
    states = [state, *state.pop("other_ranks", ())]
    if any("unsaved" in each for each in states):
        return state, []
    rank, world_size = rank_and_world_size()
    is_whole = len(states) == state["loader"]["world size"]
    return states[rank] if is_whole and len(states) == world_size else state, states * is_whole


def _load(loader: Loader, given: object) -> State | None:
    try:
        state, others = _own_part(given, loader)
        if reason := state.get("unsaved") or why_plain_stock(loader):
            _report(
                f"The loader begins its epoch again, since {reason}.", lightning.is_loading(), 5
            )
            return None
        batches_left = layouts.refit(state, others, loader, _shape_of(loader), own_handles(loader))
        saved_rank, rank = layouts.ranks_of(state, loader)
        if saved_rank != rank:
            state["rank"] = saved_rank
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
    if batches_left is not None and (length := _length(loader)) is not None:
        lightning.count_as_done(max(length - batches_left, 0))
    return state


def resume(state: State) -> Journal:
    """The journal for the first iterator after `load`."""
    return _journal_of(copy.deepcopy(state))


def is_ours(state: object) -> bool:
    return isinstance(state, dict) and encoding.STATE_KEY in state
