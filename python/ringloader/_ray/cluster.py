"""The public `Ray`."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset

from ringloader._runtime.options import Remote, whole_number
from ringloader._runtime.own_draws import own_python_generator
from .remote_dataset import RemoteDataset, RemoteIterable

if TYPE_CHECKING:
    from .pool import Pool

_FIXED_OPTIONS = {
    "max_concurrency": 1,
    "allow_out_of_order_execution": False,
    "max_task_retries": 0,
    "max_pending_calls": -1,
    "lifetime": "non_detached",
    "get_if_exists": False,
}
"""The actors are ours alone. A task runs once, in order, and fails when its actor is lost."""


def _as_dict(name: str, value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"{name} should be a dict, but got {value!r}")
    return dict(value or {})


def _checked_options(value: object) -> dict[str, Any]:
    options = _as_dict("options", value)
    runtime_env = _as_dict('options["runtime_env"]', options.get("runtime_env"))
    _as_dict('options["runtime_env"]["env_vars"]', runtime_env.get("env_vars"))
    for name, needed in _FIXED_OPTIONS.items():
        if (given := options.pop(name, None)) not in (None, needed):
            raise ValueError(
                f'options["{name}"] has to be {needed!r}, but got {given!r}: the loader owns its '
                "actors, orders their tasks, and repeats the lost ones itself"
            )
    return options


class Ray(Remote):
    """Actors on a Ray cluster that make a loader's batches. Several loaders can share them.

    They start when they are first needed, on the cluster that `ray.init()` has joined, or else on
    the one that runs here or that `RAY_ADDRESS` names. They end with this object.

    Args:
        workers: How many actors there are, spread over the nodes.
        cpus: The cores that each asks Ray for, and loads with.
        local: How many more run on the trainer's node. They ask Ray for no core.
        timeout: How many seconds to wait for actors to start, or for a lost one to come back.
        options: For the `options()` of Ray's actors, such as `resources` or `runtime_env`.
    """

    def __init__(
        self,
        workers: int,
        *,
        cpus: int = 1,
        local: int = 0,
        timeout: float = 120,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._workers = whole_number("workers", workers, 1)
        self._cpus = whole_number("cpus", cpus, 1)
        self._local = whole_number("local", local, 0)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"timeout should be a number of seconds above 0, but got {timeout!r}")
        self._timeout, self._options = timeout, _checked_options(options)
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Ray(workers={self._workers}, cpus={self._cpus}, local={self._local})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts actors of its own."""
        return {**vars(self), "_pool": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def dataset(self, factory: Callable[[], Dataset[Any]]) -> Dataset[Any]:
        """Stands in for `factory()`, which runs only in the actors. It has the same length."""
        if not callable(factory):
            raise TypeError(f"factory should be a function that makes a dataset, not {factory!r}")
        token, is_iterable, length = self._started().survey(factory)
        return (RemoteIterable if is_iterable else RemoteDataset)(factory, token, length)

    def _size(self) -> int:
        return self._workers + self._local

    def _started(self) -> "Pool":
        try:
            from .pool import Pool
        except ModuleNotFoundError as error:
            if error.name != "ray":
                raise
            raise ModuleNotFoundError('remote= needs Ray: pip install "ringloader[ray]"') from None
        with self._lock:
            if self._pool is None or not self._pool.is_usable():
                sizes = self._workers, self._local, self._cpus
                with own_python_generator():  # Ray draws from `random` when it connects.
                    self._pool = Pool(*sizes, self._timeout, self._options)
            return self._pool


def checked_remote(value: object) -> Ray:
    if type(value) is not Ray:
        raise TypeError(f"remote should be a ringloader.Ray(workers=...), but got {value!r}")
    return value
