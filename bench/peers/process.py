"""The driver's end of a peer's process."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from peers.environments import PeerError
from peers.job import Job

_PATIENCE_SECONDS = 900


class Process:
    """An adapter in a process of its own, which sleeps between calls.

    `prefix` is the peer's environment, or None for the driver's.
    """

    def __init__(self, prefix: Path | None, adapter: str, job: Job, log: Path) -> None:
        python = sys.executable
        variables = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "AWS_EC2_METADATA_DISABLED": "true",  # DALI links an AWS client.
        }
        if prefix is not None:
            python = str(prefix / "bin" / "python")
            variables["LD_LIBRARY_PATH"] = str(prefix / "lib")  # SPDL looks for FFmpeg there.
        self._log = log
        with log.open("a") as errors:
            self._process = subprocess.Popen(
                [python, "-s", "-m", "peers.serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=variables,
                text=True,
            )
        try:
            self.call("start", adapter, asdict(job))
        except PeerError:
            self.close()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `serve.Server`."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0]:
            reply = {"error": f"no answer to {method} in {_PATIENCE_SECONDS} s"}
        elif line := self._process.stdout.readline():
            reply = json.loads(line)
        else:
            reply = {"error": f"its process ended with status {self._process.wait()}"}
        if "error" in reply:
            raise PeerError(f"failed: {reply['error'].splitlines()[0]} (see {self._log})")
        return reply["value"]

    def settle(self) -> float:
        """Waits until the process and its workers sleep. Returns the CPU seconds they took."""
        first = last = self._cpu_seconds()
        for _ in range(100):
            time.sleep(0.1)
            before, last = last, self._cpu_seconds()
            if last - before < 0.015:  # One clock tick.
                return last - first
        raise PeerError("failed: it keeps running between epochs, which would slow the others")

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            for member in self._family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            self._process.wait()

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def _cpu_seconds(self) -> float:
        seconds = 0.0
        for member in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                seconds += sum(member.cpu_times()[:2])
        return seconds
