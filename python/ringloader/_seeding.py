"""The random streams that stock's workers would start with."""

import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import worker

from . import _core, _dialect
from ._facts import NotNative, name_of


def worker_streams(
    loader: DataLoader[Any], base_seed: int, unchanged: Callable[[], bool]
) -> list[_core.Stream]:
    """Runs a `worker_init_fn` in a short-lived child for each worker id, as stock would run it.

    Raises NotNative if it fails or has an effect on the batches, which `unchanged` tells there.
    """
    if loader.worker_init_fn is None:
        return [_core.Stream(base_seed + worker_id) for worker_id in range(loader.num_workers)]

    context = multiprocessing.get_context("fork")
    deadline = time.monotonic() + loader.timeout if loader.timeout else None
    children = []
    try:
        for worker_id in range(loader.num_workers):
            receiver, sender = context.Pipe(duplex=False)
            arguments = (loader, base_seed, worker_id, unchanged, sender)
            child = context.Process(target=_initialise, args=arguments, daemon=True)
            with sender:
                child.start()
            children.append((child, receiver))
        reports = [_receive(receiver, child.sentinel, deadline) for child, receiver in children]
        for report in reports:
            if isinstance(report, str):
                raise NotNative(f"the worker_init_fn {name_of(loader.worker_init_fn)} {report}")
        for child, _ in children:
            child.join(timeout=5)  # Lets it flush what it printed.
    finally:
        for child, receiver in children:
            child.kill()
            child.join()
            child.close()
            receiver.close()
    return [_core.Stream.from_torch_state(state) for state in reports if isinstance(state, bytes)]


def _receive(receiver: Connection, sentinel: int, deadline: float | None) -> bytes | str:
    timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
    if not wait([receiver, sentinel], timeout):
        return "takes longer than the timeout"
    try:
        report: bytes | str = receiver.recv() if receiver.poll() else "ends its process"
    except EOFError:
        return "ends its process"
    return report


def _initialise(
    loader: DataLoader[Any],
    base_seed: int,
    worker_id: int,
    unchanged: Callable[[], bool],
    sender: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    torch.set_num_threads(1)
    seed = base_seed + worker_id
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(worker._generate_state(base_seed, worker_id))
    worker._worker_info = worker.WorkerInfo(
        id=worker_id, num_workers=loader.num_workers, seed=seed, dataset=loader.dataset
    )
    surroundings = _surroundings()
    try:
        assert loader.worker_init_fn is not None
        loader.worker_init_fn(worker_id)
    except Exception as error:
        sender.send(f"raises {type(error).__name__}")
        return
    state = _dialect.state_of(torch.default_generator)
    try:
        harmless = _surroundings() == surroundings and unchanged()
    except NotNative:
        harmless = False
    sender.send(state if harmless else "changes the dataset or what it depends on")


def _surroundings() -> tuple[object, ...]:
    """What decides which file a path names and whether it opens, and who else could act later."""
    places = [os.stat(path)[1:3] for path in (".", "/")]
    return (*places, os.geteuid(), os.getegid(), threading.active_count(), _pillow_plugins())


def _pillow_plugins() -> set[object]:
    """Those that do not come with Pillow, which loads its own when they are needed."""
    if (image := sys.modules.get("PIL.Image")) is None:
        return set()
    plugins = [*(opener[0] for opener in image.OPEN.values()), *image.DECODERS.values()]
    return {p for p in plugins if not getattr(p, "__module__", "").startswith("PIL.")}
