"""Files as cameras and the web give them."""

import ctypes
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder

import ringloader
from caches import default_epochs, own_room
from images import ours, stock_at_best
from inputs import BATCH_SIZE, TRAINING, copied, from_a_camera, subsampled
from measure import Row, epoch_seconds, race_all, require_path


def cameras(source: Path, scratch: Path) -> Iterator[Row]:
    for name, originals, batches in [
        ("6 megapixels, restart markers", from_a_camera(source, scratch / "camera"), 4),
        ("progressive", subsampled(source, scratch / "progressive", progressive=True), 20),
    ]:
        root = copied(originals, originals.with_suffix(".copies"), batches * BATCH_SIZE)
        dataset = ImageFolder(root, TRAINING)
        setting, peer = stock_at_best(dataset)
        for mode in (None, "index"):
            loader = ours(dataset, cache=mode, cache_bytes=own_room())
            (row,) = race_all(name, len(dataset), {setting: peer}, loader, rounds=5)
            yield dataclasses.replace(row, cache=str(mode))
        yield from default_epochs(name, dataset, runs=3)


def _peak_megabytes(loader: Any) -> float:
    """That one epoch adds to the process."""

    def now() -> int:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = now()
    epoch_seconds(loader, 0)
    return (now() - before) * 1024 / 1e6


def large(source: Path, scratch: Path) -> Iterator[Row]:
    image = ImageFolder(from_a_camera(source, scratch / "tiles"))[0][0].resize((8660, 5773))
    for name, options in [("baseline", {}), ("progressive", {"progressive": True})]:
        (folder := scratch / "large" / name / "0").mkdir(parents=True)
        image.save(file := folder / "0.jpg", quality=92, subsampling=2, **options)
        for side in (224, 4000):
            steps = [transforms.RandomCrop(side), transforms.Resize(224), transforms.ToTensor()]
            dataset = ImageFolder(folder.parent, transforms.Compose(steps))
            (loader := ringloader.DataLoader(dataset, cache=None, num_threads=1)).explain()
            theirs, mine = map(_peak_megabytes, (torch.utils.data.DataLoader(dataset), loader))
            require_path(loader)
            title = f"50 megapixels in {file.stat().st_size / 1e6:.0f} MB, {name}, crop of {side}"
            yield Row(title, "MB", theirs, mine, theirs / mine, "no workers")
