"""`__getitem__` of torchvision's datasets of files, which decodes only what the transforms keep."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import torchvision
from torchvision.datasets import CocoDetection, folder
from torchvision.datasets.vision import StandardTransform

from .._errors import describe, with_source
from .._facts import MISSING, Facts, NotNative
from .._interruptions import pass_on_interruption
from .._original import require_attributes, require_function, require_methods
from .._storage.connection import is_url
from .._storage.opener import Opener, open_rgb, storage_of
from .accelerator import Accelerator
from .runs import Workbench


def _require_pillows(facts: Facts, loader: Any) -> None:
    if type(loader) is Opener:
        storage_of(facts, loader)
        return
    if loader is not folder.default_loader and loader is not folder.pil_loader:
        raise NotNative("the loader is another one")
    require_function(facts, loader, f"folder.{loader.__name__}")
    if facts.result(torchvision.get_image_backend) != "PIL":
        raise NotNative("the backend is another one")


def _prove(facts: Facts, dataset: Any) -> Any:
    """Returns what holds the `transform` and the `target_transform`."""
    if not isinstance(dataset, CocoDetection):
        _require_pillows(facts, facts.field(dataset, "loader"))
        return dataset
    require_methods(facts, dataset, "_load_image", "_load_target")
    joint = facts.field(dataset, "transforms")
    if type(joint) is not StandardTransform:
        raise NotNative("one transform gets both the image and the target")
    require_attributes(facts, StandardTransform, "__call__")
    return joint


class Files:
    def __init__(self) -> None:
        self._proofs: dict[int, tuple[Any, Facts, Any]] = {}

    def forget(self) -> None:
        self._proofs.clear()

    def _holder(self, dataset: Any) -> Any:
        proof = self._proofs.get(id(dataset))
        if proof is None or not proof[1].hold():
            facts, holder = Facts(), None
            with contextlib.suppress(NotNative):
                holder = _prove(facts, dataset)
            proof = self._proofs[id(dataset)] = dataset, facts, holder
        return proof[2]

    def load(
        self,
        dataset: Any,
        index: Any,
        accelerator_of: Callable[[Any], Accelerator | None],
        bench: Workbench,
    ) -> Any:
        """MISSING if torchvision's own method has to do it."""
        holder, is_coco = self._holder(dataset), isinstance(dataset, CocoDetection)
        if (
            holder is None
            or hasattr(type(holder), "transform")
            or (is_coco and type(index) is not int)
        ):
            return MISSING
        if (accelerator := accelerator_of(vars(holder).get("transform"))) is None:
            return MISSING
        if is_coco:
            image_id = dataset.ids[index]
            path = os.path.join(dataset.root, dataset.coco.loadImgs(image_id)[0]["file_name"])
            target = dataset._load_target(image_id)
        else:
            path, target = dataset.samples[index]

        def named(function: Callable[[Any], Any], argument: Any) -> Any:
            try:
                return function(argument)
            except Exception as error:
                pass_on_interruption(error)
                raise with_source(error, describe(path, index)) from error

        contents = None
        if is_coco:
            decode = functools.partial(named, dataset._load_image, image_id)
        elif type(dataset.loader) is Opener and is_url(path):
            contents = named(dataset.loader.read, path)
            decode = functools.partial(named, open_rgb, contents)
        else:
            decode = functools.partial(named, dataset.loader, path)
        sample = accelerator.load(path, contents, decode, bench)
        if holder.target_transform is not None:
            target = holder.target_transform(target)
        return sample, target
