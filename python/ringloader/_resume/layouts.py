"""Fits a state to a loader with another layout: other ranks, workers or batches."""

import random
from typing import Any

from torch.utils.data import IterableDataset

from ringloader._compat.loader import Loader, index_sampler
from ringloader._runtime.errors import warn
from ringloader._runtime.ranks import rank_and_world_size
from ringloader._storage import shares
from . import handles, orders

State = dict[str, Any]
_OF_WORKERS = {"num_workers", "persistent_workers"}
_OF_BATCHES = {"batch_size", "drop_last"}
_OF_RANKS = {"world size", "len(loader)", "sampler", "ranks of the sampler"}


def is_the_same_for_any_seed(loader: Loader) -> bool:
    """Whether this rank's samples follow from what all ranks have in common."""
    if shares.is_shards(dataset := loader.dataset):
        shards = dataset._shard_set()  # type: ignore[attr-defined]
        return shards.seed is not None or shards.shuffle < 2
    order = orders.describe(index_sampler(loader))
    return order is not None and order["kind"] in ("distributed", "sequential")


def _splits(state: State, loader: Loader) -> tuple[list[int], list[int]] | None:
    """The rank and the world size that the sampler or the shards had, and those that they have."""
    if (saved := state.get("order")) and (now := orders.describe(index_sampler(loader))):
        return saved["split"], now["split"]
    if "split" in state and shares.is_shards(dataset := loader.dataset):
        return state["split"], dataset._rank()  # type: ignore[attr-defined]
    return None


def ranks_of(state: State, loader: Loader) -> tuple[int, int]:
    """The saved one and this one. A sampler or shards may be given theirs without a job's."""
    ranks = state["rank"], rank_and_world_size()[0]
    splits = _splits(state, loader)
    return (splits[0][0], splits[1][0]) if splits and ranks[0] == ranks[1] else ranks


def _changes(state: State, loader: Loader, shape: State) -> dict[str, tuple[Any, Any]]:
    """What was, and what is now. The world size comes first, since others follow from it."""
    pairs = {name: (state["loader"][name], shape[name]) for name in ("world size", *shape)}
    if splits := _splits(state, loader):
        pairs["ranks of the sampler"] = splits[0][1], splits[1][1]
    if (saved := state.get("order")) and (now := orders.describe(index_sampler(loader))):
        pairs["batch_size"] = saved["batch_size"], now["batch_size"]
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _refuse(changes: dict[str, tuple[Any, Any]], allowed: set[str], reason: str = "") -> None:
    for name, (saved, now) in changes.items():
        if name not in allowed:
            raise ValueError(
                f"the state does not fit this loader: it was saved with {name} = {saved}, which is "
                f"now {now}{reason}"
            )


def _has_datasets_states(records: list[State]) -> bool:
    names = (name for record in records for name in record.get("dials", ()))
    return any("state" in record for record in records) or any(
        name.partition(" ")[0] == "dataset" for name in names
    )


def refit(
    state: State, ranks: list[State], loader: Loader, shape: State, own: handles.Handles
) -> int | None:
    """Raises ValueError if it cannot. `ranks` are the states of all ranks, or none.

    Returns how many batches the epoch has left, if they are not those of the saved loader.
    """
    if "place" in state and shares.is_shards(loader.dataset):
        _give_each_worker_the_order(state["workers"])
        _require_the_same_shards(state, loader.dataset)
    if not (changes := _changes(state, loader, shape)):
        return None
    left = None
    if "place" not in state:
        _refit_between_epochs(state, changes)
    elif "dataset" in changes:
        _refuse(changes, set())
    elif not isinstance(loader.dataset, IterableDataset):
        left = _refit_sampler(state, loader, changes)
    elif any("seed" in record.get("shards", ()) for record in state["workers"]):
        left = _refit_shards(state, ranks, loader, changes)
    elif any(record.get("fetched") for record in state["workers"]):
        _refuse(changes, set())
    else:
        _begin_anew(state)
    state["dials"] = {name: value for name, value in state["dials"].items() if name in own}
    return left


def _refit_between_epochs(state: State, changes: dict[str, tuple[Any, Any]]) -> None:
    if changes.keys() & {"sampler", "len(dataset)", "dataset"}:
        state.pop("samplers", None)
    if changes.keys() & {*_OF_WORKERS, "dataset"}:
        if _has_datasets_states(state.pop("workers", [])):
            warn("The workers have changed, so their copies of the dataset begin afresh.", 6)
        state.pop("base_seed", None)


def _begin_anew(state: State) -> None:
    """Nothing of the epoch has come yet."""
    for key in ("place", "workers", "base_seed", "next_worker"):
        del state[key]


def _seed_anew(state: State, loader: Loader, done: int) -> None:
    """The workers' streams cannot go on, and must not repeat the epoch's first draws."""
    text = f"{state['base_seed']} {done} {rank_and_world_size()[0]}"
    state["base_seed"] = random.Random(text).getrandbits(62)
    state["workers"], state["next_worker"] = [{} for _ in range(loader.num_workers or 1)], 0


def _refit_sampler(state: State, loader: Loader, changes: dict[str, tuple[Any, Any]]) -> int | None:
    place, sampler, saved = state["place"], index_sampler(loader), state["loader"]
    _refuse(changes, {*_OF_WORKERS, *_OF_BATCHES, *_OF_RANKS})
    if _has_datasets_states(state["workers"]):
        _refuse(changes, set(), ", and each worker's copy of the dataset has a state of its own")
    done = min(place["pending"], default=place["pulled"])
    if changes.keys() <= _OF_WORKERS:
        _seed_anew(state, loader, done)
        state["next_worker"] = done % len(state["workers"])
        return None
    if not (order := state.get("order")) or orders.describe(sampler) is None:
        _refuse(changes, _OF_WORKERS, ". Only torch's usual samplers allow that in mid-epoch")
    assert order is not None
    if not place["pulled"] and "rest" not in place:
        _begin_anew(state)
        return None
    size = order["batch_size"]
    rest = place.get("rest") or orders.whole_epoch(order, place["marks"][-1] | place["marks"][0])
    if "rest" not in place and place["digests"]:
        digests = orders.digest_of_first_batch(rest, saved["len(dataset)"], order["split"], size)
        if place["digests"][0] not in digests:
            _refuse(changes, set(), ", and its sampler's order cannot be made again")
    rest = rest | {"start": rest["start"] + done * (size or 1) * order["split"][1]}
    state["place"] = {"pulled": 0, "pending": [], "marks": [{}], "digests": None, "rest": rest}
    _seed_anew(state, loader, rest["start"])
    return sum(1 for _ in orders.batches_of(sampler, rest))


def _give_each_worker_the_order(records: list[State]) -> None:
    """One that had given no batch has reported nothing."""
    known: State = next((r["shards"] for r in records if "seed" in r.get("shards", ())), {})
    common = {key: known[key] for key in known.keys() - {"given", "mark", "has_failed"}}
    for record in records:
        record["shards"] = common | record.get("shards", {})


def shape_of_shards(dataset: Any) -> State:
    """What their order follows from, under the names that an error gives."""
    shards = dataset._shard_set()
    known = {"shuffle": shards.shuffle, "seed": shards.seed, "counts": shards.counts}
    return {"len(shards)": len(shards.locations), **known}


def _require_the_same_shards(state: State, dataset: Any) -> None:
    saved, now = state.get("shards", {}), shape_of_shards(dataset)
    pairs = {name: (saved[name], now[name]) for name in saved.keys() - {"counts"}}
    _refuse({name: pair for name, pair in pairs.items() if pair[0] != pair[1]}, set())
    if state["workers"][0]["shards"].get("is_counted"):  # The shares were cut by the saved counts.
        if now["counts"] not in (None, saved["counts"]):
            raise ValueError("the state does not fit this loader: it was saved with other counts")
        dataset.counts = list(saved["counts"])


def _refit_shards(
    state: State, ranks: list[State], loader: Loader, changes: dict[str, tuple[Any, Any]]
) -> int | None:
    dataset: Any = loader.dataset
    _refuse(changes, {*_OF_WORKERS, *_OF_BATCHES, *_OF_RANKS})
    records = [record["shards"] for record in state["workers"]]
    batching = loader.batch_size, loader.drop_last
    if "ranks of the sampler" not in changes and len(records) == (loader.num_workers or 1):
        _seed_anew(state, loader, sum(record.get("given", 0) for record in records))
        state["workers"] = [{"shards": record} for record in records]
        return _batches_left_in_own_shares(dataset, records, *batching)

    saved_ranks = state["split"][1]
    if len(ranks) != saved_ranks:
        ranks = [state] * saved_ranks
        if not is_the_same_for_any_seed(loader):
            warn(
                "The shards were shuffled without a seed, and the state is of one rank. Unless all "
                "ranks had the same torch seed, some samples of this epoch come twice or never. "
                "Give TarShards a seed.",
                6,
            )
    for each in ranks:
        _give_each_worker_the_order(each["workers"])
    readers = [[record["shards"] for record in each["workers"]] for each in ranks]
    marks = {tuple(record["mark"]) for own in readers for record in own if record.get("mark")}
    layout = {
        "seeds": [own[0]["seed"] for own in readers],
        "given": [[record.get("given", 0) for record in own] for own in readers],
        "is_counted": records[0]["is_counted"],
        "marks": [*map(list, marks)],
    }
    history = [*records[0].get("history", ()), layout]
    order = {"seed": layout["seeds"][0], "epoch": records[0]["epoch"], "history": history}
    dataset._count()
    _seed_anew(state, loader, sum(map(sum, layout["given"])))
    state["workers"] = [{"shards": order | {"is_counted": True}} for _ in state["workers"]]
    return _batches_left_in_own_shares(dataset, [r["shards"] for r in state["workers"]], *batching)


def _batches_left_in_own_shares(
    dataset: Any, records: list[State], batch_size: int | None, drop_last: bool
) -> int | None:
    if not records[0].get("is_counted") or dataset.counts is None:
        return None
    total, history = sum(dataset.counts), records[0].get("history")
    if history:
        total = shares.length_of(dataset._shard_set().left_after(history, records[0]["epoch"]))
    bounds = (
        shares.bounds_of(total, dataset._rank(), (n, len(records))) for n in range(len(records))
    )
    lefts = (
        stop - start - r.get("given", 0) for (start, stop), r in zip(bounds, records, strict=True)
    )
    return sum(shares.count_batches(left, 1, batch_size, drop_last) for left in lefts)
