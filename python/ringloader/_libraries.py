"""Loads the compiled core, and names the package to install if a library of it is missing."""

import importlib
import re

# A library's name, and the packages that bring it on Debian or Ubuntu and on conda-forge. The
# -dev packages are the ones whose names stay the same from release to release.
_PACKAGES = {
    "tbb": ("libtbb-dev", "tbb"),
    "hwy": ("libhwy-dev", "libhwy"),
    "jpeg": ("libjpeg-dev", "libjpeg-turbo"),
    "png": ("libpng-dev", "libpng"),
    "webp": ("libwebp-dev", "libwebp-base"),
    "webpdemux": ("libwebp-dev", "libwebp-base"),
    "curl": ("libcurl4", "libcurl"),
    "crypto": ("libssl-dev", "openssl"),
    "deflate": ("libdeflate-dev", "libdeflate"),
    "pugixml": ("libpugixml-dev", "pugixml"),
    "z": ("zlib1g", "libzlib"),
}


def advice_for(message: str) -> str | None:
    """What to do about an error of the dynamic linker, if it is about one of our libraries."""
    missing = re.search(r"\b(lib([a-z]+)\d*\.so[.\d]*): cannot open shared object", message)
    if missing is None or missing[2] not in _PACKAGES:
        return None
    apt, conda = _PACKAGES[missing[2]]
    return (
        f"ringloader needs {missing[1]}, which is not installed.\n"
        f"  Debian, Ubuntu:  sudo apt-get install {apt}\n"
        f"  conda:           conda install -c conda-forge {conda}\n"
        "If that brings another version of the library, build ringloader on this machine."
    )


def load_core() -> None:
    try:
        importlib.import_module("ringloader._core")
    except ImportError as error:
        if (advice := advice_for(str(error))) is None:
            raise
        raise ImportError(advice) from error
