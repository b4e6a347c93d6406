"""Takes one peer from its installation to its timed epochs."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers import pixels
from peers.catalogue import Peer
from peers.environments import PeerError, install
from peers.job import Job
from peers.process import Process
from peers.report import Result

_COMPARED_BATCHES = 4


class Contender:
    """Fills in `result`. After a failure, which is recorded there, it sits out its turns."""

    def __init__(self, peer: Peer, job: Job, environments: Path, logs: Path) -> None:
        stem = re.sub(r"\W+", "-", peer.name).strip("-").lower()
        self.result = Result(peer.name, peer.reads)
        self._peer = peer
        self._job = dataclasses.replace(job, converted=str(Path(job.converted, stem)))
        self._environments = environments
        self._prefix: Path | None = None
        self._log = logs / f"{stem}.log"
        self._log.write_text("")
        self._process: Process | None = None

    def prepare(self, trials: int) -> None:
        """Leaves a warm, idle process with the setting that was fastest in `trials` epochs."""
        with self._recording_failure():
            if self._peer.environment is not None:
                self._prefix = install(self._peer.environment, self._environments)
            self._convert_and_compare()
            best = self._fastest_setting(trials)
            self.result.setting = _describe(best)
            self._process = self._start(self._job)
            self.result.first_epoch_seconds = self._warm_up(self._process, best)
            self._process.settle()

    def take_turn(self) -> None:
        if self._process is not None:
            with self._recording_failure():
                self.result.epoch_seconds.append(self._process.call("epoch"))
                self.result.cpu_seconds_after_epoch.append(self._process.settle())

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = None

    def _convert_and_compare(self) -> None:
        fixed = dataclasses.replace(self._job, training=False)
        saved = Path(f"{fixed.converted}.npz")
        if self._peer.conversion is not None:
            with contextlib.closing(self._start(fixed)) as process:
                self.result.conversion_seconds = process.call("convert", self._peer.conversion)
        with contextlib.closing(self._start(fixed)) as process:
            self.result.version = process.call("version", self._peer.package)
            self._warm_up(process, self._peer.settings[0])  # So that any cache is in use.
            process.call("save", str(saved), _COMPARED_BATCHES)
        self.result.max_difference, self.result.mean_difference = pixels.difference(fixed, saved)
        saved.unlink()

    def _fastest_setting(self, trials: int) -> dict[str, Any]:
        if trials == 0 or len(self._peer.settings) == 1:
            return self._peer.settings[0]
        seconds = self.result.seconds_by_setting
        for setting in self._peer.settings:
            with contextlib.closing(self._start(self._job)) as process:
                self._warm_up(process, setting)
                seconds[_describe(setting)] = min(process.call("epoch") for _ in range(trials))
        return min(self._peer.settings, key=lambda setting: seconds[_describe(setting)])

    def _start(self, job: Job) -> Process:
        return Process(self._prefix, self._peer.adapter, job, self._log)

    def _warm_up(self, process: Process, setting: dict[str, Any]) -> float:
        return process.call("warm_up", self._peer.options | setting)

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except PeerError as error:
            self.result.failure = str(error)
            self.close()


def _describe(setting: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items())
