"""The actors of one `Ray`, and which of them answer. Any thread may call it."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.exceptions import ActorDiedError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ringloader._compat.fallbacks import logger
from ringloader._compat.names import ray_state_of
from ringloader._runtime.errors import warn
from .actor import WorkerActor, versions

_LOOK_SECONDS = 0.02
_ASK_AGAIN_SECONDS = 1.0
_STRAGGLER_SECONDS = 3.0
_LARGEST_IN_A_REPLY = 8 << 20
"""Ray's object store costs milliseconds for each batch, but copies a larger one less often."""


class ActorHandle:
    """An actor. Ray restarts it, on another node if need be."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.is_up = False
        self.is_dead = False  # For good.
        self.cause = "Ray has not started it. Does the cluster have enough free CPUs?"
        self.versions: dict[str, str] = {}
        self.greeting: Any = None
        self.next_greeting = 0.0

    def poll(self) -> None:
        """It never waits."""
        if self.is_up or self.is_dead:
            return
        if self.greeting is None and time.monotonic() >= self.next_greeting:
            self.greeting = self.handle.greet.remote()
        if self.greeting is not None and ray.wait([self.greeting], timeout=0)[0]:
            greeting, self.greeting = self.greeting, None
            self.next_greeting = time.monotonic() + _ASK_AGAIN_SECONDS
            try:
                self.versions, self.is_up = ray.get(greeting), True
            except RayError as error:
                self.is_dead = isinstance(error, ActorDiedError) and not self._may_restart()
                self.cause = str(error).strip()

    def _may_restart(self) -> bool:
        dead = ray.core.generated.gcs_pb2.ActorTableData.ActorState.DEAD
        return bool(ray_state_of(self.handle) != dead)


def _connect() -> None:
    if ray.is_initialized():
        return
    try:
        ray.init(address=os.environ.get("RAY_ADDRESS", "auto"))
    except ConnectionError as error:
        raise ConnectionError(
            "remote= found no Ray cluster. Start one with `ray start`, set RAY_ADDRESS, or call "
            f"ray.init() first. Ray says: {error}"
        ) from None


def _session() -> tuple[object, ...]:
    context = ray.get_runtime_context()
    return os.getpid(), context.get_node_id(), context.get_job_id()


def _runtime_env(given: Mapping[str, Any], of_job: Mapping[str, Any]) -> dict[str, Any]:
    """The user's, and Ray's setting for which results bypass its object store, unless they set it.

    Ray adds the rest of the job's environment itself, but not its `config`.
    """
    name = "RAY_max_direct_call_object_size"
    chosen = (of_job.get("env_vars") or {}).get(name) or os.environ.get(name)
    variables = {name: chosen or str(_LARGEST_IN_A_REPLY), **(given.get("env_vars") or {})}
    config = {"config": of_job["config"]} if of_job.get("config") else {}
    return {**config, **given, "env_vars": variables}


def _keep_freed_replies() -> None:
    """glibc keeps twice the largest block that was freed. With less, replies fault in new pages."""
    np.empty(3 * _LARGEST_IN_A_REPLY, np.uint8)


class Pool:
    def __init__(
        self, workers: int, local: int, cpus: int, timeout: float, options: dict[str, Any]
    ) -> None:
        _connect()
        _keep_freed_replies()
        self.timeout, self._session = timeout, _session()
        self._lock = threading.Lock()
        common = {"max_restarts": -1, "enable_task_events": False}
        far = {"num_cpus": cpus, "scheduling_strategy": "SPREAD", **common, **options}
        context = ray.get_runtime_context()
        here = NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False)
        near = {"num_cpus": 0, "scheduling_strategy": here, **common}
        environment = _runtime_env(options.get("runtime_env") or {}, context.runtime_env)
        far["runtime_env"] = near["runtime_env"] = environment
        actor = ray.remote(WorkerActor)
        each = [far] * workers + [near] * local
        self.actors = [ActorHandle(actor.options(**own).remote(cpus)) for own in each]
        self._has_waited = False

    def is_usable(self) -> bool:
        """Not after `ray.shutdown()`, or once all actors are gone for good."""
        is_alive = not all(actor.is_dead for actor in self.actors)
        return is_alive and ray.is_initialized() and self._session == _session()

    def await_start(self) -> None:
        """Waits for all actors once, so that the first to start does not get all the work."""
        if self._has_waited:
            return
        up = self._answering(self.timeout, lambda: False)
        self._has_waited = True
        if late := [actor for actor in self.actors if actor not in up]:
            logger.warning(
                f"Only {len(up)} of {len(self.actors)} Ray actors have started, and will do all "
                f"the work until the others do. Of one of those: {late[0].cause}"
            )
        ours = versions()
        for name, theirs in {pair for m in up for pair in m.versions.items() - ours.items()}:
            if name in ours:
                warn(
                    f"A Ray actor has {name} {theirs}, and this process has {ours[name]}. Its "
                    "batches may not be those that would be made here."
                )

    def _answering(self, patience: float, is_cancelled: Callable[[], bool]) -> list[ActorHandle]:
        """Waits up to `patience` for all, and up to the timeout for one."""
        start = time.monotonic()
        while True:
            with self._lock:
                for actor in self.actors:
                    actor.poll()
                up = [actor for actor in self.actors if actor.is_up]
                is_settled = all(actor.greeting is None for actor in self.actors)
            waited = time.monotonic() - start
            if up and (is_settled or waited > patience):
                return up
            is_hopeless = all(actor.is_dead for actor in self.actors)
            if is_hopeless or is_cancelled() or (not up and waited > self.timeout):
                what = "is left" if is_hopeless else f"has answered in {self.timeout:g} seconds"
                raise RuntimeError(
                    f"None of the loader's {len(self.actors)} Ray actors {what}. Of the first: "
                    f"{self.actors[0].cause}"
                )
            time.sleep(_LOOK_SECONDS)

    def home_of(self, worker: int) -> ActorHandle:
        return self.actors[worker % len(self.actors)]

    def place(self, worker: int, is_cancelled: Callable[[], bool] = lambda: False) -> ActorHandle:
        """Where a worker is to run now. Raises RuntimeError if no actor answers."""
        if (home := self.home_of(worker)).is_up:
            return home
        with self._lock:
            up = [actor for actor in self.actors if actor.is_up]
            is_known = all(m.is_up or m.is_dead or m.greeting is not None for m in self.actors)
        if not up or not is_known:
            up = self._answering(_STRAGGLER_SECONDS, is_cancelled)
        return home if home in up else up[worker % len(up)]

    def note_loss(self) -> None:
        """Others may have gone with the same node."""
        with self._lock:
            for actor in self.actors:
                actor.is_up, actor.next_greeting = False, 0.0

    def is_back(self, actor: ActorHandle) -> bool:
        with self._lock:
            actor.poll()
            return actor.is_up

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of `WorkerActor` that any actor can answer."""
        self.await_start()
        try:
            return ray.get(getattr(self.place(0).handle, method).remote(*arguments))
        except RayTaskError as error:
            raise error.as_instanceof_cause() from None
        except RayError:
            self.note_loss()
            return ray.get(getattr(self.place(0).handle, method).remote(*arguments))

    def survey(self, factory: Callable[[], Any]) -> tuple[str, bool, int | None]:
        """A name for a factory's dataset, whether that is iterable, and its length."""
        token = uuid.uuid4().hex
        is_iterable, length = self.ask("survey", token, cloudpickle.dumps(factory))
        return token, is_iterable, length
