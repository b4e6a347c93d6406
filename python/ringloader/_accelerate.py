"""Carries a loader's options over to the stock loader that accelerate builds in its place."""

import functools
import inspect
import sys
from typing import Any

import torch.utils.data

from ringloader._base_loader import BaseLoader
from ringloader._runtime.errors import warn
from ringloader._runtime.options import Options

_MODULE = "accelerate.data_loader"


def _loader_being_replaced() -> object:
    """By `prepare_data_loader` or `skip_first_batches`. Callers import those by name."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in (__name__, _MODULE):
        if (loader := frame.f_locals.get("dataloader")) is not None:
            return getattr(loader, "base_dataloader", loader)
        frame = frame.f_back
    return None


def _carry_over(old: object, new: object) -> None:
    if not isinstance(old, BaseLoader):
        return
    options, defaults = Options.of(old)._asdict(), Options()._asdict()
    chosen = {name: value for name, value in options.items() if value != defaults[name]}
    if type(new) is torch.utils.data.DataLoader:
        new.__class__ = BaseLoader
        vars(new).update(chosen, _moves="device" in chosen, _keeps_index="index_dir" in chosen)
    elif lost := list(chosen):
        message = f"accelerate loads with a {type(new).__name__}, without {', '.join(lost)}."
        warn(message)


def follow_accelerate() -> None:
    """It does nothing unless accelerate has been imported."""
    adapter: Any = getattr(sys.modules.get(_MODULE), "DataLoaderAdapter", None)
    if adapter is None or hasattr(original := adapter.__init__, "carries_options"):
        return

    @functools.wraps(original)
    def initialise(self: Any, *arguments: object, **keywords: object) -> None:
        original(self, *arguments, **keywords)
        _carry_over(_loader_being_replaced(), self.base_dataloader)

    initialise.carries_options = True  # type: ignore[attr-defined]
    adapter.__init__ = initialise


class NotYetPrepared:
    """`Accelerator.prepare` reads this attribute first, so it may be imported after the loader."""

    def __get__(self, loader: object, owner: type) -> bool:
        follow_accelerate()
        return False
