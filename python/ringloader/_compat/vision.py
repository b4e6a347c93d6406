"""The insides of torchvision and Pillow. It may be imported only where those are installed."""

import functools

import torch
from PIL import Image, ImageFile
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection
from torchvision.transforms import v2

from .fallbacks import tolerating
from .features import Feature, expect, expect_use, private
from .torch_settings import kernels_of

ClassificationPreset = private("torchvision.transforms._presets:ImageClassification")
returns_subclasses = private("torchvision.tv_tensors._torch_function_helpers:_must_return_subclass")
perspective_coefficients = private("torchvision.transforms.functional:_get_perspective_coeffs")
BLUR_WEIGHTS = {
    1: private("torchvision.transforms._functional_tensor:_get_gaussian_kernel1d"),
    2: private("torchvision.transforms.v2.functional._misc:_get_gaussian_kernel1d"),
}
FROM_ARRAY = ("PIL.Image.fromarray", "torchvision.utils._Image_fromarray")

# Attributes of transforms. One that is missing, or means something else, fails the self-check.
V2_FILL, V2_LOG_RATIO, V2_POLICIES = "_fill", "_log_ratio", "_policies"
V1_OPERATIONS, V2_OPERATIONS = "_augmentation_space", "_AUGMENTATION_SPACE"

# Methods and functions that users' code may have patched.
LOAD_IMAGE, LOAD_TARGET = "_load_image", "_load_target"
SIZE_CHECK, READ_HEADER = "_decompression_bomb_check", "_open"


@functools.cache
def takes_strings() -> bool:
    """Whether v2 takes the name of a filter for it."""
    with tolerating(Exception):
        return v2.functional.resize(torch.ones(1, 1, 1, device="cpu"), [2], "nearest") is not None
    return False


@Feature
def torchvision_transforms() -> None:
    expect(len(kernels_of(v2.functional.horizontal_flip)) > 1, "table of kernels")
    expect_use(tv_tensors.TVTensor.__torch_function__, "_must_return_subclass")
    expect(type(returns_subclasses()) is bool, "return type")


@Feature
def Pillow() -> None:
    expect(callable(getattr(Image, SIZE_CHECK)), "check of sizes")
    expect_use(ImageFile.ImageFile.__init__, READ_HEADER)


@Feature
def torchvision_COCO() -> None:
    expect_use(CocoDetection.__getitem__, f"{LOAD_IMAGE} {LOAD_TARGET}")


@Feature
def torchvision_perspective() -> None:
    corners = [[0, 0], [4, 0], [4, 4], [0, 4]]
    expect(round(sum(perspective_coefficients(corners, corners)), 3) == 2, "coefficients")
