"""Python runs this at the start of each process under `python -m ringloader run` or `check`.

That reaches ranks however they are started. It waits until the process has imported torch, so other
programs pay nothing, and it leaves alone a Python that does not have ringloader.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


class _AfterTorch:
    def __init__(self) -> None:
        self._is_finding, self._importing = False, 0

    def find_spec(self, name: str, *_: object) -> Any:
        if name not in ("torch", "ringloader") or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._execute(execute, module)
        return spec

    def _execute(self, execute: Any, module: ModuleType) -> None:
        self._importing += 1  # ringloader imports torch, and is not whole until that is done.
        try:
            execute(module)
        finally:
            self._importing -= 1
        if self._importing == 0 and self in sys.meta_path:
            sys.meta_path.remove(self)
            if importlib.util.find_spec("ringloader") is not None:
                importlib.import_module("ringloader._cli.scripts").take_effect()


def _run_the_hidden_sitecustomize() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = hidden = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)


sys.meta_path.insert(0, _AfterTorch())
_run_the_hidden_sitecustomize()
