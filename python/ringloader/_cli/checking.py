"""`check` on a script: it checks each loader at its first `iter()`, and then ends the script.

Meanwhile the script gets its own batches and whole epochs, so it does nothing that a real run would
not. It is ended between two batches, or before it saves. That is done as by a kill, since its
`finally` clauses might save an untrained model.
"""

import functools
import multiprocessing
import os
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

from ringloader._check.comparison import NOT_REPEATABLE, check
from ringloader._compat.fallbacks import note_fallback, tolerating
from ringloader._compat.loader import Loader, ProbeLoader, StockIterator
from ringloader._compat.scheduler import why_plain_stock
from ringloader._iterator import LoaderIterator
from ringloader._plan.guards import name_of
from ringloader._runtime.ranks import rank_and_world_size
from .saving import SavingWatch

_MOST_LOADERS = 16


class Settings(NamedTuple):
    batches: int
    wait: float  # For how long the script may go on, to make further loaders.
    verdicts: str  # A file, to which every process adds its own.


class Checker:
    """Making one puts it in force."""

    is_first_process = False

    def __init__(self, settings: Settings) -> None:
        self._settings, self._time_left = settings, settings.wait
        self._made: list[weakref.ref[Loader]] = []
        self._checked: list[tuple[object, object]] = []  # Datasets, each with how it is loaded.
        self._resumed_at: float | None = None
        self._lock, self._is_checking, self._pid = threading.RLock(), False, os.getpid()
        self._script = sys.modules["__main__"]
        why_plain_stock(ProbeLoader(data.TensorDataset(), num_workers=1))  # It makes loaders too.
        self._precede(data.DataLoader, "__init__", self._note)
        self._precede(data.DataLoader, "__iter__", self._before_an_epoch)
        for cls in (StockIterator, LoaderIterator):
            self._precede(cls, "__next__", self._before_a_batch)
        self._saving = SavingWatch(self._before_saving)
        self._follow_spawned_ranks()

    def _is_the_scripts_turn(self) -> bool:
        return not self._is_checking and data.get_worker_info() is None

    def _precede(self, owner: type, name: str, first: Callable[[Any], None]) -> None:
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def preceded(instance: object, /, *arguments: Any, **keywords: Any) -> Any:
            if self._is_the_scripts_turn():
                first(instance)
            return original(instance, *arguments, **keywords)

        setattr(owner, name, preceded)

    def _follow_spawned_ranks(self) -> None:
        """Once they have been ended, their parent must not go on as if they had trained."""
        join = torch.multiprocessing.ProcessContext.join

        def join_and_end(*arguments: Any, **keywords: Any) -> bool:
            if (are_done := join(*arguments, **keywords)) and os.stat(
                self._settings.verdicts
            ).st_size:
                self._end()
            return bool(are_done)

        torch.multiprocessing.ProcessContext.join = join_and_end  # type: ignore[method-assign]

    def _note(self, loader: Loader) -> None:
        self._made.append(weakref.ref(loader))
        self._script = sys.modules["__main__"]

    def _ways_checked(self, loader: Loader) -> list[object]:
        return [way for dataset, way in self._checked if dataset is loader.dataset]

    def _before_an_epoch(self, loader: Loader) -> None:
        with self._lock:
            # A dataset that stock cannot repeat has state, which the check has used up.
            is_spent = _way_of(loader) not in self._ways_checked(loader) and self._check(loader)
            # Ranks have to end at the same point, or the others would wait for the first.
            if is_spent or rank_and_world_size()[1] > 1 or len(self._checked) >= _MOST_LOADERS:
                self._end()
            self._before_a_batch(None)

    def _before_a_batch(self, _: object) -> None:
        if self._resumed_at is not None:
            self._saving.renew()
            if time.monotonic() - self._resumed_at >= self._time_left:
                self._end()

    def _before_saving(self) -> None:
        if self._checked and self._is_the_scripts_turn():
            self._end()

    def _check(self, loader: Loader) -> bool:
        """Returns whether the dataset may no longer give what it would have given."""
        if self._resumed_at is not None:
            self._time_left -= time.monotonic() - self._resumed_at
        self._checked.append((loader.dataset, _way_of(loader)))
        rank, ranks = rank_and_world_size()
        title = f"Loader {len(self._checked)}" + f" of rank {rank}" * (ranks > 1)
        print(f"ringloader: checking a loader of {name_of(loader.dataset)}", file=sys.stderr)
        self._is_checking = True
        try:
            result = check(loader, batches=self._settings.batches)
            verdict, text = str(result.verdict), repr(result)
        except Exception as error:
            note_fallback(error)
            verdict, text = "unknown", f"It could not be checked: {error!r}"
        finally:
            self._is_checking, self._resumed_at = False, time.monotonic()
        print(f"\n{title}\n{text}\n", flush=True)
        with tolerating(FileNotFoundError):  # The first rank has ended.
            descriptor = os.open(self._settings.verdicts, os.O_WRONLY | os.O_APPEND)
            with open(descriptor, "a") as file:
                file.write(f"{verdict}\n")
        return NOT_REPEATABLE in text

    def check_the_rest(self) -> None:
        """Those that the script has made and not iterated yet. A framework's copy is the newest."""
        sys.modules["__main__"] = self._script  # Pickles name it, also once it has ended.
        with self._lock:
            while self._made and len(self._checked) < _MOST_LOADERS:
                loader = self._made.pop()()
                is_whole = loader is not None and hasattr(loader, "collate_fn")
                if loader is not None and is_whole and not self._ways_checked(loader):
                    self._check(loader)

    def _end(self) -> NoReturn:
        with self._lock:
            self.check_the_rest()
            self._is_checking = True
            status = self.finish() if self.is_first_process and self._pid == os.getpid() else 0
            print("The script was ended early. A longer --wait finds loaders that it makes later.")
            sys.stdout.flush()
            sys.stderr.flush()
            try:
                for worker in multiprocessing.active_children():
                    worker.terminate()
            finally:
                os._exit(status)

    def finish(self) -> int:
        """Sums up what all processes have found, and returns the command's exit status."""
        self._is_checking = True
        verdicts = Path(self._settings.verdicts).read_text().split()
        os.unlink(self._settings.verdicts)
        if not verdicts:
            print("ringloader: the script has made no DataLoader to check.", file=sys.stderr)
            return 2
        counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).items())
        print(f"ringloader: {len(verdicts)} checked: {counts}.")
        return int("different" in verdicts)


def _way_of(loader: Loader) -> object:
    parts = loader.sampler, loader.batch_sampler, loader.collate_fn, loader.worker_init_fn
    return loader.batch_size, loader.num_workers, *map(name_of, parts)
