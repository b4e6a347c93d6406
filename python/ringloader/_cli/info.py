"""`info`: what a bug report needs."""

import importlib.util
import platform
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
import torch

from ringloader import _core
from ringloader._compat import library_probes
from ringloader._compat.features import Feature


def _vision() -> Iterator[tuple[str, str]]:
    import PIL  # All of these need the extra "vision".
    import torchvision

    from ringloader._plan.vision.known import disagreements

    yield "torchvision", torchvision.__version__
    yield "Pillow", PIL.__version__
    ours = library_probes.native_formats()
    for format in _core.Format:
        decoder = _core.decoder_versions()[format.name]
        yield format.name.upper(), decoder if format in ours else f"Pillow, as {decoder} differs"
    yield from (("stepped aside", flaw) for flaw in disagreements())


def _rows() -> Iterator[tuple[str, str]]:
    yield "ringloader", f"{version('ringloader')}, from {_core.__file__}"
    yield "Python", platform.python_version()
    yield "system", platform.platform()
    yield "cores", f"{_core.default_thread_count()} for this process"
    yield "instructions", " ".join(_core.vector_targets()) + " (the first is used)"
    yield "torch", f"{torch.__version__}, with {torch.cuda.device_count()} GPUs"
    yield "NumPy", np.__version__
    yield "network", _core.network_versions()
    if importlib.util.find_spec("torchvision") is None:
        yield "images", 'not native without pip install "ringloader[vision]"'
    else:
        yield from _vision()
    flaws = [feature.flaw for feature in Feature.all if feature.flaw]
    yield from (("stepped aside", flaw) for flaw in flaws)


def describe_installation() -> str:
    rows = list(dict.fromkeys(_rows()))
    if all(label != "stepped aside" for label, _ in rows):
        rows.append(("stepped aside", "nothing: all checks of the installed libraries pass"))
    return "\n".join(f"{label:<14} {text}" for label, text in rows)
