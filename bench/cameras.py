"""Files as cameras and the web give them."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from torchvision.datasets import ImageFolder

from caches import default_epochs, own_room
from images import ours, stock_at_best
from inputs import BATCH_SIZE, TRAINING, copied, from_a_camera, subsampled
from measure import Row, race_all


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
