"""The files and transforms that the image rows share."""

import itertools
from collections.abc import Callable
from pathlib import Path

from PIL import Image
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


def _folder(source: Path, root: Path, files: int, make: Callable[[Path, Path], object]) -> Path:
    if not root.exists():
        samples = itertools.cycle(ImageFolder(source.resolve()).samples)
        for number, (path, label) in enumerate(itertools.islice(samples, files)):
            file = root / str(label) / f"{number}{Path(path).suffix}"
            file.parent.mkdir(parents=True, exist_ok=True)
            make(file, Path(path))
    return root


def linked(source: Path, root: Path, files: int = EPOCH_FILES) -> Path:
    """An image folder of `files` links, which name the source's images over and over."""
    return _folder(source, root, files, Path.symlink_to)


def _copy_with_a_comment(copy: Path, original: Path) -> None:
    contents, text = original.read_bytes(), copy.name.encode()
    if contents.startswith(b"\xff\xd8"):
        comment = b"\xff\xfe" + (2 + len(text)).to_bytes(2, "big") + text
        copy.write_bytes(contents[:2] + comment + contents[2:])
    else:
        copy.write_bytes(contents + text)


def copied(source: Path, root: Path, files: int = EPOCH_FILES) -> Path:
    """Likewise, for rows with a cache. Each file has bytes of its own, so no two share an entry."""
    return _folder(source, root, files, _copy_with_a_comment)


def subsampled(source: Path, root: Path, progressive: bool = False) -> Path:
    """The source's images saved again as 4:2:0 JPEG of quality 90."""
    for number, (image, label) in enumerate(itertools.islice(ImageFolder(source), EPOCH_FILES)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(
            root / str(label) / f"{number}.jpg", quality=90, subsampling=2, progressive=progressive
        )
    return root


def from_a_camera(source: Path, root: Path) -> Path:
    """32 files of 3,000 x 2,000 pixels, with a restart marker for each row of blocks.

    Each is tiled from 12 photographs, so that it has about as many bytes as a camera's.
    """
    photographs = itertools.cycle(ImageFolder(source))
    (root / "0").mkdir(parents=True)
    for number in range(32):
        image = Image.new("RGB", (3000, 2000))
        for corner in itertools.product(range(0, 3000, 750), range(0, 2000, 667)):
            image.paste(next(photographs)[0].resize((750, 667)), corner)
        image.save(root / "0" / f"{number}.jpg", quality=92, subsampling=2, restart_marker_rows=1)
    return root
