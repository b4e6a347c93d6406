"""Runs a script in place of stock's fetcher: on the live data, with the global generators."""

from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, note_fallback, tolerating
from ringloader._compat.loader import Batch, Index
from ringloader._plan.program.values import NotBatchable
from ringloader._runtime.meter import Meter
from .placement import arrays_in
from .script import Script, make_script

_MOST_SCRIPTS = 4  # To make one costs more than stock needs for a batch.
_REPEATABLE = (list, tuple, range, np.ndarray, torch.Tensor)


class ScriptFetcher:
    def __init__(self, script: Script, stock: Any, meter: Meter) -> None:
        """`stock` is stock's fetcher, which makes the batches that the script cannot."""
        self.ring: _core.Ring | None = None  # For large batches.
        self._script, self._arguments, self._meter = script, script.live_arguments(), meter
        self._stock, self._dataset, self._collate_fn = stock, stock.dataset, stock.collate_fn
        self._scripts_left = _MOST_SCRIPTS

    def _renew(self) -> bool:
        self._scripts_left -= 1
        with tolerating(NotNative):
            if self._scripts_left >= 0:
                collate_fn = self._collate_fn if self._script.collates else None
                self._script = make_script(self._dataset, collate_fn)
                self._arguments = self._script.live_arguments()
                return True
        return False

    def fetch(self, index: Index) -> Batch:
        is_current = type(index) in _REPEATABLE and (self._script.guards.hold() or self._renew())
        script = self._script
        if is_current and not (script.needs_ints and _core.integers(index) is None):
            try:
                batch = script.machine.run((index, *self._arguments), self.ring, True)
                if script.checks_arrays and np.ndarray in map(type, arrays_in(batch)):
                    raise NotBatchable
            except Exception as error:
                if not script.may_repeat:
                    raise
                note_fallback(error)
            else:
                if script.collates:
                    self._meter.native_batches += 1
                    return batch
                self._meter.native_samples += len(batch)
                return self._collate_fn(batch)
        return self._stock.fetch(index)
