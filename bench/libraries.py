"""Popular libraries' own pipelines, unchanged, with the same workers under both loaders."""

import dataclasses
import os
import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms, tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import ringloader
from caches import own_room
from inputs import TRAINING, copied
from measure import CORES, Row, epoch_seconds, race_all
from memory import peaks_of

# Or these packages would contact their makers.
os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", LIGHTLY_DID_VERSION_CHECK="True")
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0")

FILES, BATCH_SIZE = 768, 32
BUDGET = 50_000_000  # Each pipeline's pixels fill it.
FINISH = TRAINING.transforms[2:]


def plain(dataset: Any, batch_size: int = BATCH_SIZE, **options: Any) -> DataLoader[Any]:
    workers = {"num_workers": CORES, "persistent_workers": True}
    return DataLoader(dataset, batch_size, shuffle=True, **workers, **options)


class Files(Dataset[Any]):
    def __init__(self, root: Path, load: Callable[[str], Any]) -> None:
        self.samples, self.load = ImageFolder(root).samples, load

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        try:  # No tracer proves this.
            return self.load(self.samples[index][0]), self.samples[index][1]
        finally:
            self.last = index


def by_hand(root: Path) -> DataLoader[Any]:
    return plain(Files(root, lambda path: TRAINING(Image.open(path).convert("RGB"))))


def timm_loader(root: Path, **options: Any) -> DataLoader[Any]:
    """Its prefetcher is left out, which converts the batches on a GPU."""
    from timm.data import create_dataset, create_loader

    dataset, device = create_dataset("", str(root)), torch.device("cpu")
    return create_loader(
        dataset, (3, 224, 224), BATCH_SIZE, num_workers=CORES, device=device, **options
    ).loader


def hugging_face(root: Path) -> DataLoader[Any]:
    import datasets

    datasets.disable_progress_bars()
    cache = str(root.parent / "hugging-face")
    folder = datasets.load_dataset("imagefolder", data_dir=str(root), cache_dir=cache)["train"]

    def transform(rows: dict[str, Any]) -> dict[str, Any]:
        images = [TRAINING(image.convert("RGB")) for image in rows["image"]]
        return {"pixel_values": images, "label": rows["label"]}

    return plain(folder.with_transform(transform))


def clip(root: Path) -> DataLoader[Any]:
    from open_clip import image_transform, tokenize
    from open_clip_train.data import CsvDataset

    rows = (f"{path}\ta photograph of class {label}\n" for path, label in ImageFolder(root).samples)
    (table := root.parent / "captions.csv").write_text("filepath\ttitle\n" + "".join(rows))
    transform = image_transform(224, is_train=True)
    return plain(CsvDataset(table, transform, "filepath", "title", tokenizer=tokenize))


def ten_crops(root: Path) -> DataLoader[Any]:
    def blur(chance: float, image: Image.Image) -> Image.Image:
        if random.random() > chance:
            return image
        return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))

    def solarize(image: Image.Image) -> Image.Image:
        return ImageOps.solarize(image) if random.random() < 0.2 else image

    def view(size: int, scale: tuple[float, float], *own: Any) -> transforms.Compose:
        crop = transforms.RandomResizedCrop(size, scale, interpolation=Image.Resampling.BICUBIC)
        jitter = transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
        colours = transforms.RandomHorizontalFlip(), jitter, transforms.RandomGrayscale(0.2)
        return transforms.Compose([crop, *colours, *own, *FINISH])

    views = [view(224, (0.4, 1), partial(blur, 1))]
    views += [view(224, (0.4, 1), partial(blur, 0.1), solarize)]
    views += [view(96, (0.05, 0.4), partial(blur, 0.5))] * 8
    folder = ImageFolder(root, lambda image: [each(image) for each in views])
    return plain(Subset(folder, range(FILES // 4)), BATCH_SIZE // 4)


def simclr(root: Path) -> DataLoader[Any]:
    from lightly.data import LightlyDataset
    from lightly.transforms import SimCLRTransform

    dataset = LightlyDataset(str(root), transform=SimCLRTransform())
    return plain(Subset(dataset, range(FILES // 2)), BATCH_SIZE // 2)


def with_a_mask(root: Path) -> DataLoader[Any]:
    """The masks are the images' coarse levels of grey, in PNG files with a palette."""
    masks = root.parent / "masks"
    if not masks.exists():
        masks.mkdir()
        for path, _ in ImageFolder(root).samples:
            levels = Image.open(path).convert("L").filter(ImageFilter.BoxBlur(12))
            levels.point(lambda level: level // 64).convert("P").save(
                masks / f"{Path(path).stem}.png"
            )

    def load(path: str) -> Any:
        functional = transforms.functional
        image, mask = Image.open(path).convert("RGB"), Image.open(masks / f"{Path(path).stem}.png")
        side, flips = random.randint(320, 640), random.random() < 0.5
        image, mask = functional.resize(image, side), functional.resize(mask, side, Image.NEAREST)
        box = transforms.RandomCrop.get_params(image, (320, 320))
        pair = (functional.crop(functional.hflip(i) if flips else i, *box) for i in (image, mask))
        image, mask = pair
        return FINISH[1](FINISH[0](image)), torch.as_tensor(np.array(mask), dtype=torch.int64)

    return plain(Files(root, load), BATCH_SIZE // 2)


def with_boxes(root: Path) -> DataLoader[Any]:
    steps = [v2.RandomShortestSize([480, 640, 800], 1333), v2.RandomHorizontalFlip()]
    chain = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])

    def load(path: str) -> Any:
        image = Image.open(path).convert("RGB")
        corners = torch.tensor([[1.0, 2, 30, 40], [5, 5, 20, 25]])
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        return chain(image, {"boxes": boxes})

    return plain(Subset(Files(root, load), range(FILES // 2)), 4, collate_fn=list)


def albumentations(root: Path) -> DataLoader[Any]:
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    steps = [a.RandomResizedCrop((224, 224)), a.HorizontalFlip(), a.Normalize(), a.ToTensorV2()]
    chain = a.Compose(steps, seed=0)

    def load(path: str) -> Any:
        return chain(image=cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB))["image"]

    return plain(Files(root, load))


PIPELINES: dict[str, Callable[[Path], DataLoader[Any]]] = {
    "timm, RandAugment": partial(
        timm_loader, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="random"
    ),
    "timm, validation": partial(timm_loader, interpolation="bicubic"),
    "Hugging Face imagefolder": hugging_face,
    "open_clip CsvDataset": clip,
    "ten crops, as in DINO": ten_crops,
    "lightly SimCLR": simclr,
    "hand-written Image.open": by_hand,
    "an image and a mask": with_a_mask,
    "an image and boxes, v2": with_boxes,
    "cv2.imread, Albumentations": albumentations,
}


def first_batches(loader: DataLoader[Any]) -> list[Any]:
    """Of three epochs, so that each state of the cache has its turn."""
    torch.manual_seed(0)
    return [leaf for _ in range(3) for leaf in tree_leaves([*loader][:2]) if torch.is_tensor(leaf)]


def _race(name: str, stock: DataLoader[Any], ours: DataLoader[Any], cache: str) -> Row:
    peers = {f"{CORES} workers": stock}
    (row,) = race_all(name, len(stock.dataset), peers, ours, rounds=3, path="hybrid")
    return dataclasses.replace(row, cache=cache)


def libraries(source: Path, scratch: Path) -> Iterator[Row]:
    """The variable PIPELINES, a regular expression, picks some by their names."""
    root = copied(source, scratch / "libraries" / "images", FILES)
    for name, make in PIPELINES.items():
        if not re.search(os.environ.get("PIPELINES", ""), name):
            continue
        expected = first_batches(stock := make(root))
        epoch_seconds(ours := ringloader.convert(make(root), cache_bytes=own_room()), 0)
        yield _race(name, stock, ours, "auto, epochs 3 to 5")
        for cache in (None, "auto"):
            ours = ringloader.convert(make(root), cache=cache, cache_bytes=own_room())
            pairs = zip(first_batches(ours), expected, strict=True)
            if not all(torch.equal(*pair) for pair in pairs):
                raise RuntimeError(f"{name}: the batches differ from stock's")
            held = 0
            while ours.stats().cache_bytes > 1.01 * held:
                held = ours.stats().cache_bytes
                epoch_seconds(ours, 0)
            yield _race(name, stock, ours, str(cache))


def _ours(name: str, root: Path, cache: str | None) -> DataLoader[Any]:
    return ringloader.convert(PIPELINES[name](root), cache=cache, cache_bytes=BUDGET)


def memory(source: Path, scratch: Path) -> Iterator[Row]:
    root = copied(source, scratch / "libraries" / "images", FILES)
    for name in ("hand-written Image.open", "ten crops, as in DINO", "an image and boxes, v2"):
        theirs = max(peaks_of(partial(PIPELINES[name], root), None, 3, pause=1))
        for cache, room in {None: 0.0, "pixels": BUDGET / 1e6}.items():
            mine = max(peaks_of(partial(_ours, name, root, cache), "hybrid", 3, pause=1))
            peer = f"{CORES} workers" + ", and the cache's budget" * bool(cache)
            yield Row(name, "MB", theirs + room, mine, (theirs + room) / mine, peer, str(cache))
