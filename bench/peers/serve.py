"""Runs one adapter in its peer's environment, and answers each line of JSON with another."""

import functools
import importlib
import importlib.metadata
import json
import os
import sys
import time
import traceback
from typing import Any

import numpy as np

from peers.job import SIZE, Job


class Server:
    def start(self, adapter: str, job: dict[str, Any]) -> None:
        self._adapter = importlib.import_module(f"peers.adapters.{adapter}")
        self._job = Job(**job)

    def version(self, package: str) -> str:
        return importlib.metadata.version(package)

    def convert(self, options: dict[str, Any]) -> float:
        start = time.perf_counter()
        self._adapter.convert(self._job, **options)
        return time.perf_counter() - start

    def warm_up(self, options: dict[str, Any]) -> float:
        """The seconds to build the loader and run its first epoch."""
        start = time.perf_counter()
        self._epoch = self._adapter.build(self._job, **options)
        self.epoch()
        return time.perf_counter() - start

    def epoch(self) -> float:
        expected = (self._job.batch_size, 3, SIZE, SIZE)
        start, count = time.perf_counter(), 0
        for images, labels in self._epoch():
            if tuple(images.shape) != expected or not str(images.dtype).endswith("float32"):
                raise ValueError(f"expected float32 {expected}, got {images.dtype} {images.shape}")
            count += len(labels)
        seconds = time.perf_counter() - start
        if count != len(self._job.samples):
            raise ValueError(f"expected {len(self._job.samples)} samples an epoch, got {count}")
        return seconds

    def save(self, path: str, batches: int) -> None:
        """Runs an epoch and writes its first batches. They are copied, as peers reuse buffers."""
        kept = [
            [np.asarray(part).copy() for part in batch]
            for number, batch in enumerate(self._epoch())
            if number < batches
        ]
        images, labels = map(np.concatenate, zip(*kept, strict=True))
        np.savez(path, images=images, labels=labels.ravel())


def main() -> None:
    answer = functools.partial(print, file=os.fdopen(os.dup(1), "w"), flush=True)
    os.dup2(2, 1)  # Whatever a peer prints goes to the log.
    server = Server()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer(json.dumps({"value": getattr(server, method)(*arguments)}))
        except Exception as error:
            traceback.print_exc()
            answer(json.dumps({"error": f"{type(error).__name__}: {error}"}))


if __name__ == "__main__":
    main()
