"""Tells when a script is about to save a checkpoint, or to destroy a file of an earlier run."""

import functools
import io
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

import torch


class SavingWatch:
    """Calls `before` then. What native code writes is seen only for torch and safetensors."""

    def __init__(self, before: Callable[[], None]) -> None:
        self._before, self._start = before, time.time()
        sys.addaudithook(self._audit)
        self.renew()

    def renew(self) -> None:
        """safetensors may have been imported since."""
        for module, name in [
            (torch, "save"),
            (sys.modules.get("safetensors.torch"), "serialize_file"),
        ]:
            if (save := getattr(module, name, None)) and not hasattr(save, "is_watched"):
                setattr(module, name, self._watched(save))

    def _watched(self, save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            # A file that is open already would be left empty.
            if not any(isinstance(a, io.BufferedWriter) for a in (*arguments, *keywords.values())):
                self._before()
            return save(*arguments, **keywords)

        vars(watched)["is_watched"] = True
        return watched

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            paths = arguments[:1] if arguments[2] & os.O_TRUNC else ()
        elif event in ("os.rename", "os.remove", "shutil.rmtree"):
            paths = arguments[: 2 if event == "os.rename" else 1]
        else:
            return
        if any(map(self._is_from_before, paths)):
            self._before()

    def _is_from_before(self, path: Any) -> bool:
        if isinstance(path, int) or "__pycache__" in str(path) or not os.path.exists(path):
            return False
        found = os.stat(path)
        has_contents = stat.S_ISDIR(found.st_mode) or (
            stat.S_ISREG(found.st_mode) and found.st_size
        )
        return bool(has_contents) and found.st_mtime < self._start
