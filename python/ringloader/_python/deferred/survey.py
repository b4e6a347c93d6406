"""Finds the patches that give the installed libraries' own results."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from ringloader._compat import library_probes, pillow
from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_attributes
from . import arrays, core, files, images, selfcheck
from .patches import Patch

IMAGES_OF_PILLOW = "Pillow's images"
_LIBRARIES = ("torchvision", "cv2")


@functools.cache
def _self_check() -> selfcheck.SelfCheck:
    return selfcheck.SelfCheck()


def _of_torchvision() -> Iterator[tuple[str, Callable[[Guards], Iterable[Patch]], Any]]:
    from torchvision import transforms as v1
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    from . import byte_tensors, composes, folders, mixing, tensors

    def normalize(image: Image.Image) -> object:
        floats = tv_tensors.Image(torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255)
        numbers = [0.4, 0.5, 0.6], [0.2, 0.3, 0.7]
        forms = floats, floats.as_subclass(torch.Tensor), floats.contiguous()
        return [api.functional.normalize(form, *numbers) for api in (v1, v2) for form in forms]

    def to_tensor(image: Image.Image) -> object:
        forms = image.convert("RGB"), image.convert("L"), np.array(image)
        return [*map(v1.functional.to_tensor, forms)]

    def hue(image: Image.Image) -> object:
        (image := image.convert("RGB")).info["mark"] = 1
        return [api.functional.adjust_hue(image, turn) for api in (v1, v2) for turn in (-0.3, 0.1)]

    yield "adjust_hue", tensors.hue_patches, hue
    yield "ToTensor", tensors.to_tensor_patches, to_tensor
    yield "Normalize", tensors.normalize_patches, normalize
    yield "GaussianBlur", tensors.blur_patches, None  # It is checked at its first use.
    yield "decode_image", arrays.decode_image_patches, None
    yield "Compose", composes.patches, None  # Each of its plans is checked.
    yield "transforms of tensors", byte_tensors.patches, None  # So is each layout of these.
    yield "pil_loader", folders.patches, None
    yield "MixUp", mixing.patches, None


class Survey:
    def __init__(self) -> None:
        self.flaws: dict[str, str] = {}
        """What has stepped aside, and why."""
        self._verdicts: dict[str, bool] = {}
        self._guards: Guards | None = None
        self._imported: list[bool] = []

    def groups(self) -> list[list[Patch]] | None:
        """None if they are the same as the last time."""
        imported = [name in sys.modules for name in _LIBRARIES]
        if self._guards is not None and imported == self._imported and self._guards.hold():
            return None
        self._guards, self._imported, self.flaws = Guards(), imported, {}
        if not (first := self._group(IMAGES_OF_PILLOW, self._of_images, selfcheck.basics, [])):
            return []
        for name, example in selfcheck.STEPS.items():
            if not self._passes(name, example, [first]):
                core.refused.add(name)
        others = [*_of_torchvision()] if imported[0] else []
        others += [("OpenCV", arrays.opencv_patches, None)] * imported[1]
        return [first, *filter(None, (self._group(*other, [first]) for other in others))]

    def _of_images(self, guards: Guards) -> Iterator[Patch]:
        for owner, names in selfcheck.CALLED.items():  # Or the checks would run the user's code.
            require_attributes(guards, owner, *names.split())
        pillow.Pillow_image.require()
        library_probes.Pillow_resize.require()
        require_attributes(guards, pillow.C_LIBRARY, "fill", "new", "blend", "merge")
        yield from images.patches()
        yield from files.patches(guards)

    def _passes(self, name: str, example: selfcheck.Example, groups: list[list[Patch]]) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = _self_check().passes(example, groups)
        if not self._verdicts[name]:
            self.flaws[name] = "its results differ from ours"
        return self._verdicts[name]

    def _group(self, name: str, find: Any, example: Any, needed: list[list[Patch]]) -> list[Patch]:
        with tolerating(NotNative):
            try:
                group = list(find(self._guards))
            except NotNative as refusal:
                self.flaws[name] = str(refusal)
                raise
            if example is None or self._passes(name, example, [*needed, group]):
                return group
        return []


survey = Survey()
