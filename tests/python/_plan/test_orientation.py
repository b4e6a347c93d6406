"""Cameras' files: photographs that ask to be turned, and those with a second picture."""

import functools
import io
import random
import struct
import warnings

import pytest
import torch
from PIL import Image, ImageOps, TiffTags
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from image_files import encoded
from parity import compare, compare_whole, epochs, picture, training_chain
from ringloader import _core
from ringloader._compat.orientation import Pillow_orientation, torchvision_orientation, turned

ORIENTATION, EXIF, GPS = 0x0112, 0x8769, 0x8825
XMP = b"http://ns.adobe.com/xap/1.0/\0"


def exif_of(orientation):
    exif = Image.Exif()
    exif.update({ORIENTATION: orientation, 0x010F: "Maker", 0x011A: 72.0})
    exif[EXIF] = {0x829A: 0.01, 0x9204: -0.5, 0x927C: b"notes", 0xA002: 4032}
    exif[GPS] = {0: b"\2\2\0\0", 1: "N", 2: (48.0, 51.0, 29.5)}
    return exif


def with_segment(file, marker, body):
    return file[:2] + struct.pack(">BBH", 0xFF, marker, 2 + len(body)) + body + file[2:]


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "a").mkdir()
    for number in range(10):
        options = {"subsampling": number % 3, "progressive": number % 2}
        picture(61, 90, number).save(folder / f"{number}.jpg", exif=exif_of(number), **options)
    preview = {"save_all": True, "append_images": [picture(12, 16)]}
    picture(61, 90).save(folder / "preview.jpg", "MPO", exif=exif_of(6), **preview)
    picture(61, 90).save(folder / "plain.png")
    return tmp_path


def turn_first(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def own_collate(samples):
    return torch.utils.data.default_collate(samples)


CHAINS = {
    "random": training_chain(),
    "fixed": v1.Compose([v1.Resize(40), v1.CenterCrop((31, 24)), v1.ToTensor()]),
    "small part": v1.Compose([v1.RandomCrop((9, 14)), v1.PILToTensor()]),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("cache", [None, "auto", "pixels"])
def test_exif_transpose_is_native(root, chain, cache):
    dataset = ImageFolder(root, v1.Compose([ImageOps.exif_transpose, CHAINS[chain]]))
    loader, _ = compare_whole(dataset, epochs(3), ours={"cache": cache}, batch_size=5)
    assert loader.stats().fallback_files == 0


def test_a_loader_that_turns_and_one_that_does_not_share_a_cache(root):
    plain = ImageFolder(root, CHAINS["fixed"])
    turning, kept = ImageFolder(root, CHAINS["fixed"], loader=turn_first), []
    for dataset in (plain, turning, plain, turning):
        kept += compare_whole(dataset, ours={"cache": "pixels"}, batch_size=5, num_workers=1)


def test_pillow_turns_what_only_it_can_tell(root):
    file, folder = encoded("JPEG"), root / "a"
    (folder / "xmp.jpg").write_bytes(with_segment(file, 0xE1, XMP + b'tiff:Orientation="6"'))
    (folder / "exif.png").write_bytes(encoded("PNG", exif=exif_of(8)))
    (folder / "exif.webp").write_bytes(encoded("WEBP", exif=exif_of(5)))
    (folder / "exif.tif").write_bytes(encoded("TIFF", tiffinfo={ORIENTATION: 6}))
    damaged = bytearray(encoded("JPEG", exif=exif_of(6)))
    damaged[-300:-2] = b"\xfe" * 298  # It shows only after the draws.
    (folder / "damaged.jpg").write_bytes(damaged)
    chain = v1.Compose([v1.Resize(40), v1.RandomCrop(38), v1.ToTensor()])
    for dataset in (
        ImageFolder(root, chain, loader=turn_first),
        ImageFolder(root, v1.Compose([v1.Lambda(ImageOps.exif_transpose), chain])),
    ):
        loader, _ = compare_whole(dataset, epochs(1), ours={"cache": None}, batch_size=6)
        assert loader.stats().fallback_files == 5


def test_a_turn_after_a_transform_is_left_to_pillow(root):
    chain = v1.Compose([v1.Resize((30, 20)), ImageOps.exif_transpose, training_chain()])
    compare(ImageFolder(root, chain), path="hybrid", batch_size=5)


@pytest.mark.parametrize("collate_fn", [None, own_collate])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("step", [v2.RandomResizedCrop(20), v2.RandomCrop(20)])
def test_decode_image_turns_natively(root, collate_fn, workers, step):
    decode = functools.partial(decode_image, mode="RGB", apply_exif_orientation=True)
    chain = v2.Compose([step, v2.ToDtype(torch.float32, scale=True)])
    loader, _ = compare(
        ImageFolder(root, chain, loader=decode),
        path="hybrid" if collate_fn else "native",
        batch_size=5,
        num_workers=workers,
        collate_fn=collate_fn,
    )
    assert loader.stats().fallback_files == 0


def test_decode_image_keeps_its_strides_on_the_hybrid_path(root):
    dataset = ImageFolder(root, loader=lambda path: decode_image(path, "RGB", True))
    compare(dataset, path="hybrid", batch_size=5, collate_fn=list)


class BothPictures(torch.utils.data.Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 2

    def __getitem__(self, index):
        with Image.open(self.path) as image:
            seen = [type(image).__name__, sorted(image.info)]
            for frame in (index, 1 - index, index):
                image.seek(frame)
                seen.append(v1.ToTensor()(image.convert("RGB")))
        return seen


def test_each_picture_of_a_file_comes_on_the_hybrid_path(root):
    loader, _ = compare(BothPictures(root / "a" / "preview.jpg"), path="hybrid")
    assert loader.stats().cache_bytes > 0


def _outcome(function):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            return function()
        except Exception as error:
            return error


@pytest.mark.sanitized
def test_a_list_of_pictures_is_taken_only_if_pillow_takes_it_in_silence():
    file = encoded("MPO", size=(8, 8), save_all=True, append_images=[picture(4, 4)])
    start, choose, taken = file.index(b"MPF\0") + 4, random.Random(0), 0
    for _ in range(1500):
        changed = bytearray(file)
        changed[start + choose.randrange(82)] = choose.choice([0, 1, 2, 3, 7, 255])
        if (ours := _core.decode(bytes(changed))) is not None:
            theirs = _outcome(lambda c=changed: Image.open(io.BytesIO(c)).convert("RGBX").tobytes())
            assert theirs[::4] == ours[::4]
            taken += 1
    assert 300 < taken < 1200


def random_exif(choose):
    """With tags and types that Pillow knows or does not know, and values at the limits."""
    order, data = choose.choice("<>"), bytearray(8)
    words = [0, 1, 2, 72, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32 - 1]

    def entry(tag, kind, count, value):
        if len(value) > 4:
            place = len(data)
            data.extend(value)
            value = struct.pack(f"{order}I", place)
        return struct.pack(f"{order}HHI4s", tag, kind, count, value)

    def directory(group):
        known, entries = TiffTags.TAGS_V2_GROUPS.get(group, TiffTags.TAGS_V2), []
        for _ in range(choose.randrange(4)):
            tag = choose.choice([*known] if choose.random() < 0.7 else range(0x9000, 0x9100))
            kind = tag in known and choose.random() < 0.7 and known[tag].type
            kind, count = kind or choose.randrange(1, 13), choose.choice([0, 1, 1, 1, 1, 2, 5])
            size = count * [1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8][min(kind, 12) - 1]
            value = struct.pack(f"{order}10I", *choose.choices(words, k=10))[:size]
            entries.append(entry(tag, kind, count, value))
        for inner in {0: [EXIF, GPS], EXIF: [0xA005]}.get(group, []):
            if choose.random() < 0.4:
                entries.append(entry(inner, 4, 1, struct.pack(f"{order}I", directory(inner))))
        if group == 0:
            entries.append(entry(ORIENTATION, 3, 1, struct.pack(f"{order}H", choose.randrange(10))))
        choose.shuffle(entries)
        place = len(data)
        data.extend(struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4))
        return place

    first = directory(0)
    data[:8] = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, first)
    if choose.random() < 0.2:
        data[choose.randrange(len(data))] = choose.randrange(256)
    return b"Exif\0\0" + data


def _by_pillow(file):
    return v1.PILToTensor()(ImageOps.exif_transpose(Image.open(io.BytesIO(file)).convert("RGB")))


def _by_torchvision(file):
    return decode_image(torch.frombuffer(bytearray(file), dtype=torch.uint8), "RGB", True)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("feature", "decode"),
    [(Pillow_orientation, _by_pillow), (torchvision_orientation, _by_torchvision)],
)
def test_an_orientation_is_given_only_where_the_library_turns_just_so(feature, decode):
    plain, choose, turning, given = (
        encoded("JPEG", size=(3, 5)),
        random.Random(0),
        feature.require(),
        0,
    )
    stored = _outcome(functools.partial(decode, plain))
    for _ in range(3000):
        file = with_segment(plain, 0xE1, random_exif(choose))
        if choose.random() < 0.1:
            file = with_segment(file, 0xE1, XMP + b"<tiff:Orientation>3</tiff:Orientation>")
        if _core.is_plain_file(file) and (orientation := turning.orientation_of(file)):
            theirs = _outcome(functools.partial(decode, file))
            assert torch.is_tensor(theirs), (theirs, file[:200])
            assert torch.equal(theirs, turned(stored, orientation)), file[:200]
            given += orientation > 1
    assert given > 400
