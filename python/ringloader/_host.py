"""Python threads that do for the pipeline what it cannot: decode with Pillow, and ask torch."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _core
from ._oracle import ask_torch
from ._program.pictures import Pixels


@dataclass
class Files:
    """The files of one batch, and why Pillow refused those that it refused."""

    paths: list[Any]
    errors: dict[int, Exception] = field(default_factory=dict)


class Host:
    """Threads start when they are first needed, and end when the pipeline is closed."""

    def __init__(
        self,
        pipeline: _core.Pipeline,
        decode: Callable[[Any], Pixels],
        directory: str,
        threads: int,
    ) -> None:
        self._pipeline = pipeline
        self._decode = decode
        self._directory = directory
        self._spare_threads = threading.Semaphore(threads)
        self._seconds: deque[float] = deque()
        self.batches: dict[int, Files] = {}

    def attend(self) -> None:
        if self._pipeline.unclaimed_questions() and self._spare_threads.acquire(blocking=False):
            threading.Thread(target=self._serve, name="ringloader-host", daemon=True).start()

    def collect_seconds(self) -> float:
        """That Pillow has taken since the last call."""
        return sum(self._seconds.popleft() for _ in range(len(self._seconds)))

    def _serve(self) -> None:
        while (question := self._pipeline.next_question()) is not None:
            if (query := question.query) is not None:
                self._pipeline.answer_query(question, ask_torch(*query))
            elif (files := self.batches.get(question.batch)) is not None:
                self._answer_decode(question, files)

    def _answer_decode(self, question: _core.Question, files: Files) -> None:
        try:
            self.attend()
            path = files.paths[question.sample]
            if question.file is not None:
                path = question.file
            elif self._directory and path:
                path = os.path.join(self._directory, os.fsdecode(path))
            start = time.perf_counter()
            pixels = self._decode(path)
            self._seconds.append(time.perf_counter() - start)
            self._pipeline.answer_pixels(question, *pixels)
        except Exception as error:
            files.errors[question.sample] = error
            self._pipeline.answer_undecodable(question)
