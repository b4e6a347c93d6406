"""`check` on a script: it checks each loader at its first `iter()`, and then ends the script.

Meanwhile the script gets its own batches and whole epochs, so it does nothing that a real run would
not. It is ended between two batches, or just before it saves a checkpoint.
"""

import functools
import os
import signal
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from torch.utils import data

from ringloader._check.comparison import check
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Loader, ProbeLoader, StockIterator
from ringloader._compat.scheduler import why_plain_stock
from ringloader._iterator import LoaderIterator
from ringloader._plan.guards import name_of
from ringloader._runtime.ranks import rank_and_world_size

_MOST_LOADERS = 16
_MOST_ENDS = 8
_END_SIGNAL = signal.SIGRTMAX


class Settings(NamedTuple):
    batches: int
    wait: float  # For how long the script may go on, to make further loaders.
    verdicts: str  # A file, to which every process adds its own.


class Ended(SystemExit):
    """Scripts catch Exception and KeyboardInterrupt, often to save a checkpoint."""


class Checker:
    """Making one puts it in force."""

    is_first_process = False

    def __init__(self, settings: Settings) -> None:
        self._settings, self._time_left = settings, settings.wait
        self._made: list[weakref.ref[Loader]] = []
        self._checked: list[tuple[object, object]] = []  # Datasets, with their batch sizes.
        self._resumed_at: float | None = None
        self._lock, self._is_checking, self._ends = threading.RLock(), False, 0
        why_plain_stock(
            ProbeLoader(data.TensorDataset(), num_workers=1)
        )  # Now, as its checks make loaders too.
        self._precede(data.DataLoader, "__init__", lambda it: self._made.append(weakref.ref(it)))
        self._precede(data.DataLoader, "__iter__", self._before_an_epoch)
        for cls in (StockIterator, LoaderIterator):
            self._precede(cls, "__next__", self._before_a_batch)
        self._precede(torch, "save", self._before_saving)
        with tolerating(ValueError):  # torch has been imported by another thread than the main one.
            signal.signal(_END_SIGNAL, _raise_ended)

    def _precede(self, owner: object, name: str, first: Callable[[Any], None]) -> None:
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def preceded(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_checking and data.get_worker_info() is None:
                first(arguments[0] if arguments else None)
            return original(*arguments, **keywords)

        setattr(owner, name, preceded)

    def _is_checked(self, loader: Loader, as_it_is: bool) -> bool:
        sizes = [size for dataset, size in self._checked if dataset is loader.dataset]
        return loader.batch_size in sizes if as_it_is else bool(sizes)

    def _before_an_epoch(self, loader: Loader) -> None:
        with self._lock:
            self._before_a_batch(None)
            if not self._is_checked(loader, as_it_is=True):
                self._check(loader)
            # Ranks have to end at the same point, or the others would wait for the first.
            if rank_and_world_size()[1] > 1 or len(self._checked) >= _MOST_LOADERS:
                self._end()
            self._before_a_batch(None)

    def _before_a_batch(self, _: object) -> None:
        since = self._resumed_at
        if self._ends or (since is not None and time.monotonic() - since >= self._time_left):
            self._end()

    def _before_saving(self, _: object) -> None:
        if self._checked:
            self._end()

    def _check(self, loader: Loader) -> None:
        if self._resumed_at is not None:
            self._time_left -= time.monotonic() - self._resumed_at
        self._checked.append((loader.dataset, loader.batch_size))
        rank, ranks = rank_and_world_size()
        title = f"Loader {len(self._checked)}" + f" of rank {rank}" * (ranks > 1)
        print(f"ringloader: checking a loader of {name_of(loader.dataset)}", file=sys.stderr)
        self._is_checking = True
        try:
            result = check(loader, batches=self._settings.batches)
            verdict, text = str(result.verdict), repr(result)
        except TypeError as error:
            verdict, text = "unknown", str(error)
        finally:
            self._is_checking, self._resumed_at = False, time.monotonic()
        print(f"\n{title}\n{text}\n", flush=True)
        with tolerating(FileNotFoundError):  # The first rank has ended.
            descriptor = os.open(self._settings.verdicts, os.O_WRONLY | os.O_APPEND)
            with open(descriptor, "a") as file:
                file.write(f"{verdict}\n")

    def check_the_rest(self) -> None:
        """Those that the script has made and not iterated yet. A framework's copy is the newest."""
        with self._lock:
            while self._made and len(self._checked) < _MOST_LOADERS:
                loader = self._made.pop()()
                is_whole = loader is not None and hasattr(loader, "collate_fn")
                if loader is not None and is_whole and not self._is_checked(loader, as_it_is=False):
                    self._check(loader)

    def _end(self) -> NoReturn:
        self.check_the_rest()
        self._ends += 1
        if threading.current_thread() is not threading.main_thread():
            signal.pthread_kill(threading.main_thread().ident or 0, _END_SIGNAL)
        elif self._ends > _MOST_ENDS:  # The script catches everything, and tries again.
            status = self.finish() if self.is_first_process else 0
            sys.stdout.flush()
            os._exit(status)
        raise Ended

    def finish(self) -> int:
        """Sums up what all processes have found, and returns the command's exit status."""
        verdicts = Path(self._settings.verdicts).read_text().split()
        os.unlink(self._settings.verdicts)
        if not verdicts:
            print("ringloader: the script has made no DataLoader to check.", file=sys.stderr)
            return 2
        counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items())
        print(f"ringloader: {len(verdicts)} checked: {counts}.")
        if self._ends:
            print("The script was ended early. A longer --wait finds loaders that it makes later.")
        return int("different" in verdicts)


def _raise_ended(*_: object) -> NoReturn:
    raise Ended
