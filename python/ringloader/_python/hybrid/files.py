"""`__getitem__` of torchvision's datasets of files, which decodes only what the transforms keep."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torchvision
from torchvision.datasets import CocoDetection, folder
from torchvision.datasets.vision import StandardTransform

from ringloader._compat.fallbacks import NotNative, tolerating
from ringloader._compat.loader import Index
from ringloader._compat.vision import LOAD_IMAGE, LOAD_TARGET, torchvision_COCO
from ringloader._plan.guards import MISSING, Guards
from ringloader._plan.patch_detection import require_attributes, require_function, require_methods
from ringloader._plan.vision.decoding import storage_of
from ringloader._runtime.errors import describe, with_source
from ringloader._storage.connection import is_url
from ringloader._storage.opener import Opener, open_rgb
from .fused_chain import Workspace
from .fused_transform import FusedTransform

Fuse = Callable[[object], FusedTransform | None]


def _require_pillows(guards: Guards, loader: object) -> None:
    if type(loader) is Opener:
        storage_of(guards, loader)
        return
    if loader is not folder.default_loader and loader is not folder.pil_loader:
        raise NotNative("the loader is another one")
    require_function(guards, loader, f"folder.{loader.__name__}")
    if guards.result(torchvision.get_image_backend) != "PIL":
        raise NotNative("the backend is another one")


def _prove(guards: Guards, dataset: object) -> object:
    """Returns what holds the `transform` and the `target_transform`."""
    if not isinstance(dataset, CocoDetection):
        _require_pillows(guards, guards.field(dataset, "loader"))
        return dataset
    torchvision_COCO.require()
    require_methods(guards, dataset, LOAD_IMAGE, LOAD_TARGET)
    joint = guards.field(dataset, "transforms")
    if type(joint) is not StandardTransform:
        raise NotNative("one transform gets both the image and the target")
    require_attributes(guards, StandardTransform, "__call__")
    return joint


class FileDatasets:
    def __init__(self) -> None:
        self._proofs: dict[int, tuple[Any, Guards, Any]] = {}

    def _holder(self, dataset: object) -> Any:
        proof = self._proofs.get(id(dataset))
        if proof is None or not proof[1].hold():
            guards, holder = Guards(), None
            with tolerating(NotNative):
                holder = _prove(guards, dataset)
            proof = self._proofs[id(dataset)] = dataset, guards, holder
        return proof[2]

    def load(self, dataset: Any, index: Index, fuse: Fuse, workspace: Workspace) -> object:
        """MISSING if torchvision's own method has to do it."""
        holder, is_coco = self._holder(dataset), isinstance(dataset, CocoDetection)
        is_odd_index = is_coco and type(index) is not int
        if holder is None or hasattr(type(holder), "transform") or is_odd_index:
            return MISSING
        if (fused := fuse(vars(holder).get("transform"))) is None:
            return MISSING
        if is_coco:
            image_id = dataset.ids[index]
            path = os.path.join(dataset.root, dataset.coco.loadImgs(image_id)[0]["file_name"])
            target = getattr(dataset, LOAD_TARGET)(image_id)
        else:
            path, target = dataset.samples[index]

        def named(function: Callable[[Any], Any], argument: object) -> Any:
            try:
                return function(argument)
            except Exception as error:
                raise with_source(error, describe(path, index)) from error

        contents = None
        if is_coco:
            decode = functools.partial(named, getattr(dataset, LOAD_IMAGE), image_id)
        elif type(dataset.loader) is Opener and is_url(path):
            contents = named(dataset.loader.read, path)
            decode = functools.partial(named, open_rgb, contents)
        else:
            decode = functools.partial(named, dataset.loader, path)
        sample = fused.load(path, contents, decode, workspace)
        if holder.target_transform is not None:
            target = holder.target_transform(target)
        return sample, target
