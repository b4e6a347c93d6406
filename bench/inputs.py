"""The files and transforms that the image rows share."""

import itertools
from pathlib import Path

from torchvision import transforms
from torchvision.datasets import ImageFolder

BATCH_SIZE = 64
EPOCH_FILES = 40 * BATCH_SIZE

_FINISH = [
    transforms.ToTensor(),
    transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]
TRAINING = transforms.Compose(
    [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *_FINISH]
)
VALIDATION = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), *_FINISH])


def linked(source: Path, root: Path, files: int = EPOCH_FILES) -> Path:
    """An image folder of `files` links, which name the source's images over and over."""
    if not root.exists():
        samples = itertools.cycle(ImageFolder(source.resolve()).samples)
        for number, (path, label) in enumerate(itertools.islice(samples, files)):
            link = root / str(label) / f"{number}{Path(path).suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return root


def subsampled(source: Path, root: Path) -> Path:
    """The source's images saved again as 4:2:0 JPEG of quality 90."""
    for number, (image, label) in enumerate(itertools.islice(ImageFolder(source), EPOCH_FILES)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(root / str(label) / f"{number}.jpg", quality=90, subsampling=2)
    return root
