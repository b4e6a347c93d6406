"""Makes a small image folder out of the photographs that scikit-image ships."""

import random
import sys
from importlib.util import find_spec
from pathlib import Path

from PIL import Image

PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "rocket.jpg",
)


def write_image_folder(root: Path, per_class: int = 64) -> Path:
    """Each photograph is a class, and its samples are JPEG files of random parts of it."""
    originals = Path(find_spec("skimage").origin).with_name("data")  # Without importing it.
    choose = random.Random(0)
    for name in PHOTOGRAPHS:
        photograph = Image.open(originals / name).convert("RGB")
        folder = root / Path(name).stem
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            width, height = (int(side * choose.uniform(0.7, 1)) for side in photograph.size)
            left = choose.randint(0, photograph.width - width)
            top = choose.randint(0, photograph.height - height)
            part = photograph.crop((left, top, left + width, top + height))
            part.save(folder / f"{number}.jpg", quality=92)
    return root


if __name__ == "__main__":
    write_image_folder(Path(sys.argv[1]))
