"""The heavier recipes that people train with."""

import contextlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Subset, default_collate
from torchvision import transforms as v1
from torchvision.datasets import CocoCaptions, ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import InterpolationMode, v2

from images import ours, stock
from in_memory import against_stock, cifar10
from inputs import BATCH_SIZE, TRAINING, linked
from measure import CORES, Row, best_of, race
from python_code import at_best

_MEAN, _STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Classification:
    """torchvision's reference preset."""

    def __init__(self, api: Any = v1, on_tensors: bool = False) -> None:
        steps = [
            api.RandomResizedCrop(176),
            api.RandomHorizontalFlip(),
            api.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            *([] if on_tensors else [api.PILToTensor()]),
            api.ConvertImageDtype(torch.float),
            api.Normalize(_MEAN, _STD),
            api.RandomErasing(0.1),
        ]
        self.transforms = api.Compose(steps)

    def __call__(self, image: Any) -> Any:
        return self.transforms(image)


class SimClr:
    def __init__(self) -> None:
        steps = [
            v1.RandomResizedCrop(224),
            v1.RandomHorizontalFlip(),
            v1.RandomApply([v1.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            v1.RandomGrayscale(0.2),
            v1.RandomApply([v1.GaussianBlur(23)], 0.5),
            v1.ToTensor(),
        ]
        self.transform = v1.Compose(steps)

    def __call__(self, image: Any) -> list[Any]:
        return [self.transform(image), self.transform(image)]


def captions(root: Path, scratch: Path) -> CocoCaptions:
    """The photographs, with five made-up captions each."""
    paths = [Path(path).relative_to(root) for path, _ in ImageFolder(root).samples]
    images = [{"id": number, "file_name": str(path)} for number, path in enumerate(paths)]
    notes = [
        {"id": n, "image_id": n // 5, "caption": f"A photograph of something, in words number {n}."}
        for n in range(5 * len(images))
    ]
    (file := scratch / "captions.json").write_text(
        json.dumps({"images": images, "annotations": notes})
    )
    with contextlib.redirect_stdout(None):
        return CocoCaptions(root, str(file), TRAINING)


def flush_denormals(worker: int) -> None:
    """A blur's outer weights are denormal, which slows torch several times on Intel's CPUs."""
    torch.set_flush_denormal(True)


def native_row(name: str, dataset: Any, **stocks: Any) -> Row:
    setting, peer = best_of(
        {f"{n} workers": partial(stock, dataset, n, **stocks) for n in (CORES, 2 * CORES)}
    )
    return race(name, len(dataset), peer, ours(dataset), setting)


def recipes(source: Path, scratch: Path) -> Iterator[Row]:
    root = linked(source, scratch / "fewer", 20 * BATCH_SIZE)
    folder, decode = partial(ImageFolder, root), partial(decode_image, mode="RGB")
    tensors = folder(Classification(v2, True), loader=decode)
    views = Subset(folder(SimClr()), range(8 * BATCH_SIZE))
    yield native_row("classification recipe", folder(Classification()))
    yield native_row("the same in v2, with decode_image", tensors)
    yield native_row("two-view SimCLR", views, worker_init_fn=flush_denormals)
    yield native_row("COCO-style captions", captions(root, scratch))

    small = cifar10()
    small.transform.transforms.insert(2, v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10))
    yield against_stock("CIFAR10 with AutoAugment", Subset(small, range(20_000)), 128, 4)

    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=1000), v2.CutMix(num_classes=1000)])
    for name, collate in [
        ("classification recipe, any collate_fn", lambda batch: default_collate(batch)),
        ("classification recipe, MixUp and CutMix", lambda batch: mix(*default_collate(batch))),
    ]:
        yield at_best(name, "hybrid", folder(Classification()), collate_fn=collate)
