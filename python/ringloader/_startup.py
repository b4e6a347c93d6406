"""Notices when starting and stopping workers takes most of an epoch."""

import time

from ._log import logger

_clock = time.perf_counter


class StartupWatch:
    """One for each loader, so that it warns once."""

    def __init__(self) -> None:
        self.has_warned = False

    def begin(self, workers: int) -> "EpochTimer | None":
        return None if self.has_warned else EpochTimer(self, workers)


class EpochTimer:
    def __init__(self, watch: StartupWatch, workers: int) -> None:
        self._watch = watch
        self._workers = workers
        self._begun = self._mark = _clock()
        self._overhead = 0.0
        self._first_wait = 0.0
        self._first_batch_at = 0.0
        self._batches = 0

    def started(self) -> None:
        self._overhead = _clock() - self._begun

    def asking(self) -> None:
        self._mark = _clock()

    def got_batch(self) -> None:
        self._batches += 1
        if self._batches == 1:
            self._first_batch_at = _clock()
            self._first_wait = self._first_batch_at - self._mark

    def ended(self) -> None:
        now = _clock()
        overhead = self._overhead + now - self._mark
        # Spawned workers import their modules during the first wait. So does a batch load in it,
        # for at most as long as each later round of batches takes.
        if (later_rounds := self._batches // self._workers - 1) > 0:
            overhead += max(
                self._first_wait - (self._mark - self._first_batch_at) / later_rounds, 0
            )
        if overhead > (epoch := now - self._begun) / 2 and not self._watch.has_warned:
            self._watch.has_warned = True
            logger.warning(
                f"Starting and stopping worker processes took {overhead * 1e3:,.0f} ms of an epoch "
                f"of {epoch * 1e3:,.0f} ms. Pass persistent_workers=True or num_workers=0. "
                "loader.explain() says why this dataset needs Python code to run."
            )
