"""The endings of a shard's members, which say what they hold."""

from collections.abc import Collection, Sequence

_IMAGES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "avif"}
_IMAGES |= {"ppm", "pgm", "pbm", "bmp", "tif", "tiff"}


def is_image(ending: str) -> bool:
    return ending.rpartition(".")[2] in _IMAGES


def endings_of(fields: Sequence[str] | None) -> list[str] | None:
    return None if fields is None else ";".join(fields).lower().split(";")


def signs_of_a_sample(wanted: Collection[str]) -> set[str]:
    """Where only images are wanted, nothing else would show that a sample has another kind."""
    if not all(map(is_image, wanted)):
        return {*wanted}
    return {"".join(each.rpartition(".")[:2]) + kind for each in wanted for kind in _IMAGES}
