"""Python threads that do for the pipeline what it cannot: decode with Pillow, and ask torch."""

import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ringloader import _core
from ringloader._compat.fallbacks import logger
from ringloader._compat.torch_math import ask_torch
from ringloader._plan.program.images import Decoding
from ringloader._plan.program.values import NotBatchable

_IDLE_SECONDS = 1.0


@dataclass
class BatchFiles:
    """The files of one batch, and why Pillow refused those that it refused."""

    paths: list[Any]
    errors: dict[int, Exception] = field(default_factory=dict)


class FallbackThreads:
    """Threads start when they are needed, and end when they are idle or the pipeline is closed."""

    def __init__(
        self, pipeline: _core.Pipeline, decoding: Decoding, directory: str, threads: tuple[int, int]
    ) -> None:
        """`threads` are the most to start, and as many as torch would have under stock."""
        self._pipeline, self._decoding, self._directory = pipeline, decoding, directory
        self._most_threads, self._torch_threads = threads
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._seconds: deque[float] = deque()
        self.batches: dict[int, BatchFiles] = {}

    def attend(self) -> None:
        if not self._pipeline.unclaimed_questions():
            return
        with self._lock:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) < self._most_threads:
                thread = threading.Thread(None, self._serve, "ringloader-fallback", daemon=True)
                self._threads.append(thread)
                thread.start()

    def collect_seconds(self) -> float:
        """That Pillow has taken since the last call."""
        return sum(self._seconds.popleft() for _ in range(len(self._seconds)))

    def _serve(self) -> None:
        """Each question gets an answer, whatever is raised. Otherwise its batch would never end."""
        while (question := self._pipeline.next_question(_IDLE_SECONDS)) is not None:
            if (query := question.query) is not None:
                try:
                    self._pipeline.answer_query(question, ask_torch(*query, self._torch_threads))
                except BaseException:  # The batch is made by torchvision, which raises if it must.
                    self._pipeline.answer_query(question, [])
                    logger.debug("Falling back to torchvision", exc_info=True)
            elif (files := self.batches.get(question.batch)) is not None:
                try:
                    self._answer_decode(question, files.paths[question.sample])
                except BaseException as error:
                    is_stocks = isinstance(error, Exception) and self._decoding.has_its_settings()
                    files.errors[question.sample] = error if is_stocks else NotBatchable()  # type: ignore[assignment]
                    self._pipeline.answer_undecodable(question)

    def _answer_decode(self, question: _core.Question, path: Any) -> None:
        self.attend()
        if question.file is not None:
            path = question.file
        elif self._directory and path and type(path) is not memoryview:
            path = os.path.join(self._directory, os.fsdecode(path))
        start, had_its_settings = time.perf_counter(), self._decoding.has_its_settings()
        pixels = self._decoding.fallback(path)
        self._seconds.append(time.perf_counter() - start)
        if not (had_its_settings and self._decoding.has_its_settings()):
            raise NotBatchable
        self._pipeline.answer_pixels(question, *pixels)
