"""Random sequences of Pillow's calls, with all that a program could observe of them."""

import copy
import io
import pickle
import random
import warnings

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps, PngImagePlugin

from parity import picture

FILTERS = [ImageFilter.SMOOTH, ImageFilter.DETAIL, ImageFilter.EMBOSS, ImageFilter.FIND_EDGES]
FILTERS += [ImageFilter.SMOOTH_MORE, ImageFilter.UnsharpMask(), ImageFilter.MedianFilter()]
ENHANCERS = [getattr(ImageEnhance, n) for n in ("Color", "Contrast", "Brightness", "Sharpness")]


def file_of(rng):
    """Most are sound. Some are cut short, have wrong bytes, or have more at their end."""
    size = rng.choice([(1, 1), (2, 9), (17, 3), (40, 44), (70, 90), (97, 81), (130, 67)])
    image, file = picture(*size, rng.randrange(9)), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = rng.randrange(1, 9)
    options = {"exif": exif} if rng.random() < 0.3 else {}
    if rng.random() < 0.15:
        mask = image.quantize(rng.choice([2, 11, 20, 256, 256]))
        options |= {"transparency": rng.choice([1, b"\0\x80"])} if rng.random() < 0.2 else {}
        if size[0] == 40 and not Image.__version__.startswith("10."):  # That cannot save it.
            options |= {"save_all": True, "append_images": [mask.rotate(9)]}
        mask.save(file, "PNG", **options)
    elif rng.random() < 0.7:
        options |= {"subsampling": rng.randrange(3), "progressive": rng.random() < 0.2}
        image.convert(rng.choice(["RGB"] * 5 + ["L", "CMYK"])).save(file, "JPEG", **options)
    elif rng.random() < 0.8:
        (text := PngImagePlugin.PngInfo()).add(b"tEXt", b"late\0words", after_idat=True)
        text.add(b"prIv", b"own", after_idat=True)
        mode = rng.choice(["RGB", "RGB", "L", "P", "RGBA", "1"])
        image.convert(mode).save(file, "PNG", pnginfo=text, **options)
    else:
        image.save(file, rng.choice(["BMP", "WEBP", "GIF", "TIFF"]))
    data, harm = bytearray(file.getvalue()), rng.random()
    if harm < 0.06:
        del data[rng.randrange(len(data)) :]
    elif harm < 0.25 and data[0] in (0x89, 0xFF):
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(min(200, len(data) - 1), len(data))] = rng.randrange(256)
    return bytes(data) + b"stray" * (harm > 0.95)


class OwnFilter(ImageFilter.MultibandFilter):
    def filter(self, core):
        return core.chop_difference(core.transpose(0))


def _box(rng, size, spill=0):
    across, down = (sorted(rng.randint(-spill, side + spill) for _ in range(2)) for side in size)
    return across[0], down[0], across[1] + (rng.random() < 0.9), down[1] + (rng.random() < 0.9)


def _in_place(image, change):
    change(image)
    return image


def _shift_hue(image):
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", (Image.fromarray(np.array(hue) + 37), *rest)).convert(image.mode)


def _use_pixels(image):
    pixels = image.load()
    pixels[0, 0] = pixels[image.width - 1, image.height - 1]
    return image


def _saved(image):
    image.save(file := io.BytesIO(), "PNG")
    return Image.open(file)


def calls(rng, image, other):
    """Each gives an image, or something to compare."""
    size = rng.choice([(rng.randint(1, 120), rng.randint(1, 120)), (80, 70), image.size])
    kind, warp, colour = rng.randrange(6), rng.choice([0, 2, 3]), rng.choice([None, 9, "teal"])
    box = [n + rng.choice([0, 0, 0.3]) for n in _box(rng, image.size)]
    real, place = rng.uniform(-0.3, 2.5), (rng.randint(-30, 60), rng.randint(-30, 60))
    matrix = [rng.choice([n, n + rng.gauss(0, 0.4)]) for n in (1, 0, 0, 0, 1, 0)]
    matrix += [rng.gauss(0, 0.004), rng.gauss(0, 0.004)]
    weights = [rng.uniform(-1, 2) for _ in range(9)]

    def same():
        return other.convert(image.mode).resize(image.size)

    return {
        "convert": lambda: image.convert(rng.choice(["RGB", "RGB", "L", "HSV", "RGBA", "P"])),
        "copy": image.copy,
        "crop": lambda: image.crop(_box(rng, image.size, rng.choice([0, 0, 20]))),
        "resize": lambda: image.resize(size, kind),
        "resize a box": lambda: image.resize(size, kind, box, rng.choice([None, 1.0, 2.0])),
        "thumbnail": lambda: _in_place(image, lambda i: i.thumbnail(size, kind)),
        "reduce": lambda: image.reduce((kind + 1, warp + 1), _box(rng, image.size)),
        "transpose": lambda: image.transpose(rng.randrange(8)),
        "rotate": lambda: image.rotate(
            rng.choice([90, 144 * real]), warp, kind % 2, None, None, colour
        ),
        "transform": lambda: image.transform(size, kind % 3 & 2, matrix, warp, fillcolor=colour),
        "extent": lambda: image.transform(size, Image.Transform.EXTENT, box, warp),
        "expand": lambda: ImageOps.expand(image, (kind, 2, warp, 1), colour or 0),
        "pad": lambda: rng.choice([ImageOps.pad, ImageOps.fit, ImageOps.contain])(image, size),
        "point": lambda: image.point(lambda level: level * real - 9),
        "levels": lambda: rng.choice([ImageOps.equalize, ImageOps.autocontrast])(image),
        "solarize": lambda: ImageOps.posterize(ImageOps.solarize(image, 90), kind + 1),
        "enhance": lambda: rng.choice(ENHANCERS)(image).enhance(rng.choice([real, real, 0, 1])),
        "blend": lambda: Image.blend(image, same() if kind else other, real),
        "gaussian": lambda: image.filter(ImageFilter.GaussianBlur(rng.choice([real, (0, 9), 50]))),
        "box blur": lambda: image.filter(ImageFilter.BoxBlur((abs(real), kind))),
        "filter": lambda: image.filter(rng.choice([*FILTERS, OwnFilter()])),
        "kernel": lambda: image.filter(ImageFilter.Kernel((3, 3), weights, None, real)),
        "channels": lambda: Image.merge(image.mode, image.split()[::-1]),
        "channel": lambda: image.getchannel(warp),
        "hue": lambda: _shift_hue(image),
        "exif": lambda: ImageOps.exif_transpose(image, in_place=bool(kind % 2)) or image,
        "histogram": lambda: image.histogram(same().convert("L") if kind == 0 else None),
        "new": lambda: Image.new(rng.choice(["RGB", "L", "P"]), size, colour or 0),
        "paste": lambda: _in_place(image, lambda i: i.paste(other, place)),
        "paste a colour": lambda: _in_place(image, lambda i: i.paste(colour or 0, _box(rng, size))),
        "paste by a mask": lambda: Image.composite(image, same(), same().convert("L")),
        "draw": lambda: _in_place(image, lambda i: ImageDraw.Draw(i).line((0, 0, 50, 40), 200)),
        "putalpha": lambda: _in_place(image, lambda i: i.putalpha(99)),
        "palette": lambda: _in_place(image, lambda i: i.putpalette(rng.randbytes(30 * kind))),
        "colours": lambda: (image.getpalette(), image.palette and image.palette.tobytes()),
        "pixels": lambda: _use_pixels(image),
        "chops": lambda: ImageChops.difference(image, same()),
        "array": lambda: Image.fromarray(np.asarray(image)[::-1]),
        "clone": lambda: rng.choice([copy.copy, lambda i: pickle.loads(pickle.dumps(i))])(image),
        "save": lambda: _saved(image),
        "look": lambda: (image.getextrema(), image.getbbox(), image == same()),
        "close": lambda: _in_place(image, lambda i: kind == 0 and i.close()),
    }


def _outline(value):
    """It does not look at the pixels."""
    if not isinstance(value, Image.Image):
        return value
    file = [getattr(value, name, None) for name in ("format", "filename", "tile", "private_chunks")]
    return repr(
        (type(value), value.mode, value.size, value.info, file, vars(value).get("fp") is None)
    )


def attempt(events, name, call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
            events.append((name, _outline(result)))
        except Exception as error:
            result = None
            events.append((name, type(error), str(error).partition(" at 0x")[0]))
    events += [(each.category, str(each.message)) for each in caught]
    return result


def _opened(rng, data):
    image = Image.open(io.BytesIO(data))
    if rng.random() < 0.05:
        image.draft("L", (20, 20))
    if rng.random() < 0.3:
        with image:
            return image.convert("RGB")
    return image


def play(seed):
    """Returns what has happened, and the images, whose pixels may not have been needed yet."""
    rng, events = random.Random(seed), []
    opened = (attempt(events, "open", lambda: _opened(rng, file_of(rng))) for _ in range(2))
    images = [image for image in opened if image is not None] or [picture(70, 80)]
    for _ in range(rng.randrange(1, 9)):
        image = images[-1] if rng.random() < 0.7 else rng.choice(images)
        other = rng.choice(images) if rng.random() < 0.3 else picture(66, 70, 5)
        result = attempt(events, *rng.choice([*calls(rng, image, other).items()]))
        images += [result] * isinstance(result, Image.Image)
    return events, images[::-1] if rng.random() < 0.7 else images


def contents(images):
    events = []
    for image in images:
        attempt(events, "pixels", lambda image=image: (image.tobytes(), _outline(image)))
        if image.mode == "P":
            attempt(events, "colours", lambda image=image: image.convert("RGBA").tobytes())
    return events
