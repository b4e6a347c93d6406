"""How Pillow and torchvision turn a photograph upright, checked once."""

import io
import warnings
from collections.abc import Callable

import numpy as np
import torch

from ringloader import _core
from .features import Feature, expect
from .library_probes import noise

_ORIENTATION = 0x0112


def turned(image: torch.Tensor, orientation: int) -> torch.Tensor:
    """By channel, row and column, and with the strides that `decode_image` gives."""
    if orientation > 4:
        image = image.transpose(-1, -2)
    axes = {2: [-1], 3: [-2, -1], 4: [-2], 6: [-1], 7: [-2, -1], 8: [-2]}.get(orientation)
    return image.flip(axes) if axes else image


def _check(turning: _core.Turning, decode: Callable[[bytes], torch.Tensor]) -> _core.Turning:
    from PIL import Image

    stored = None
    for orientation in range(1, 9):
        (exif := Image.Exif())[_ORIENTATION] = orientation
        Image.fromarray(noise(3, 5)).save(file := io.BytesIO(), "JPEG", exif=exif)
        theirs = decode(file.getvalue())
        stored = theirs if stored is None else stored
        expect(turning.orientation_of(file.getvalue()) == orientation, "tag")
        expect(torch.equal(turned(stored, orientation), theirs), "turns")
    return turning


@Feature
def Pillow_orientation() -> _core.Turning:
    from PIL import Image, ImageOps, TiffTags

    def decode(file: bytes) -> torch.Tensor:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    groups = {0: TiffTags.TAGS_V2, **TiffTags.TAGS_V2_GROUPS}
    tags = [
        (group, tag, info.type, info.length or 0)
        for group, infos in groups.items()
        for tag, info in infos.items()
        if info.type
    ]
    return _check(_core.Turning(_core.Library.pillow, tags), decode)


@Feature
def torchvision_orientation() -> _core.Turning:
    from torchvision.io import decode_image

    def decode(file: bytes) -> torch.Tensor:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            contents = torch.frombuffer(bytearray(file), dtype=torch.uint8)
            return torch.as_tensor(decode_image(contents, apply_exif_orientation=True))

    return _check(_core.Turning(_core.Library.torch, []), decode)
