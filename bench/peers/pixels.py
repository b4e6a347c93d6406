"""How far a peer's images are from torchvision's."""

from pathlib import Path

import numpy as np

from peers.adapters.stock import with_pillow
from peers.environments import PeerError
from peers.job import STD, Job

_LEVELS = 255 * np.reshape(STD, (3, 1, 1))


def difference(job: Job, saved: Path) -> tuple[float, float]:
    """The largest and the mean difference, in levels of 0 to 255, over what `Server.save` wrote."""
    dataset = with_pillow(job)
    largest, means = 0.0, []
    with np.load(saved) as arrays:
        for index, (image, label) in enumerate(
            zip(arrays["images"], arrays["labels"], strict=True)
        ):
            expected, expected_label = dataset[index]
            if label != expected_label:
                raise PeerError(f"failed: sample {index} has label {label}, not {expected_label}")
            levels = np.abs(image - expected.numpy()) * _LEVELS
            largest = max(largest, float(levels.max()))
            means.append(levels.mean())
    return largest, float(np.mean(means))
