"""TrivialAugmentWide, RandAugment and AutoAugment, from the transform's own tables."""

from typing import Any, cast

import torch
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.features import expect
from ringloader._compat.vision import V1_OPERATIONS, V2_OPERATIONS, V2_POLICIES
from ringloader._plan.patch_detection import require_function
from .arguments import Arguments
from .colours import Tone, first_inverted
from .image_state import ImageState
from .native_op import NativeOp, OpRule, Trait, style_of

_Kind = _core.OperationKind
_KINDS = {
    "Identity": _Kind.identity,
    "ShearX": _Kind.shear_x,
    "ShearY": _Kind.shear_y,
    "TranslateX": _Kind.shift_x,
    "TranslateY": _Kind.shift_y,
    "Rotate": _Kind.rotate,
}
_BLENDS = {
    "Brightness": Tone.brightness,
    "Color": Tone.saturation,
    "Contrast": Tone.contrast,
    "Sharpness": Tone.sharpness,
}
_WITHOUT_MAGNITUDE = {
    "AutoContrast": Tone.autocontrast,
    "Equalize": Tone.equalize,
    "Invert": Tone.solarize,
}
_TONES = {**_BLENDS, **_WITHOUT_MAGNITUDE, "Posterize": Tone.posterize, "Solarize": Tone.solarize}
_SHARE_OF_SIDE = 150.0 / 331.0
_HEIGHT, _WIDTH = 500, 700
_TRAITS = Trait.RANDOM
Space = dict[str, tuple[list[float], bool]]


def _space(arguments: Arguments, bins: int, size: tuple[int, int]) -> Space:
    """Each operation's magnitudes on an image of that size, and whether they get a sign."""
    guards, transform = arguments.guards, arguments.transform
    if not arguments.v2:
        options = (bins,) if arguments.name == "TrivialAugmentWide" else (bins, size)
        expect(method := getattr(transform, V1_OPERATIONS, None), f"form of {arguments.name}")
        rows = cast(Any, method)(*options).items()
        return {name: (row.tolist() if row.ndim else [], signed) for name, (row, signed) in rows}
    table, space = guards.field(transform, V2_OPERATIONS), {}
    for name in guards.contents(table) if type(table) is dict else ():
        function, signed = guards.contents(guards.entry(table, name))
        require_function(guards, function, f"{arguments.name}.{V2_OPERATIONS}")
        row = function(bins, *size)
        space[name] = ([] if row is None else row.tolist()), signed is True
    return space


def _operation(
    name: str, magnitudes: list[float], signed: bool, scales: bool, v2: bool, library: _core.Library
) -> _core.Operation | None:
    needs_none = name == "Identity" or name in _WITHOUT_MAGNITUDE
    needs_sign = not needs_none and (name in _KINDS or name in _BLENDS)
    if name not in (*_KINDS, *_TONES) or bool(magnitudes) == needs_none or signed != needs_sign:
        return None
    if scales:
        side = {"TranslateX": _WIDTH, "TranslateY": _HEIGHT}.get(name, 0)
        if magnitudes != torch.linspace(0.0, _SHARE_OF_SIDE * side, len(magnitudes)).tolist():
            return None
    if name == "Solarize":
        magnitudes = [first_inverted(m * (255 if v2 else 1), library) for m in magnitudes]
    most = {"Posterize": 8, "Solarize": 255}.get(name, 1 if name in _BLENDS else 1e6)
    if not all(0 <= magnitude <= most for magnitude in magnitudes):
        return None
    kind, tone = _KINDS.get(name, _Kind.tone), _TONES.get(name, Tone.grey)
    return _core.Operation(kind, tone, signed, magnitudes, _SHARE_OF_SIDE if scales else 0)


def _operations(arguments: Arguments, state: ImageState, bins: int) -> dict[str, _core.Operation]:
    library, operations = state.require_library(arguments), {}
    other = _space(arguments, bins, (2, 3))
    for name, row in _space(arguments, bins, (_HEIGHT, _WIDTH)).items():
        if not (operation := _operation(name, *row, row != other[name], arguments.v2, library)):
            raise NotNative(f"{arguments.name} has no native form for its operation {name!r}")
        operations[name] = operation
    if "Contrast" in operations:
        state.require_known_mean(arguments)
    if not operations:
        arguments.refuse(V2_OPERATIONS)
    return operations


def _trivial(arguments: Arguments, state: ImageState) -> NativeOp:
    bins = arguments.integer("num_magnitude_bins", 2, 1000)
    operations = _operations(arguments, state, bins)
    style = style_of(arguments, state, warps=True)
    return NativeOp(_core.trivial_augment(list(operations.values()), style), _TRAITS)


def _rand(arguments: Arguments, state: ImageState) -> NativeOp:
    bins = arguments.integer("num_magnitude_bins", 2, 1000)
    count = arguments.integer("num_ops", 0, 100)
    operations = list(_operations(arguments, state, bins).values())
    magnitude = arguments.integer("magnitude", 0, bins - 1)
    style = style_of(arguments, state, warps=True)
    return NativeOp(_core.rand_augment(operations, count, magnitude, style), _TRAITS)


def _auto(arguments: Arguments, state: ImageState) -> NativeOp:
    bins, attribute = 10, V2_POLICIES if arguments.v2 else "policies"
    operations = _operations(arguments, state, bins)

    def step(row: object) -> _core.PolicyStep:
        if type(row) is not tuple or len(row) != 3:
            arguments.refuse(attribute)
        name, probability, magnitude = row
        needs_none = name == "Identity" or name in _WITHOUT_MAGNITUDE
        fits = magnitude is None if needs_none else type(magnitude) is int and 0 <= magnitude < bins
        if name not in operations or type(probability) not in (int, float) or not fits:
            arguments.refuse(attribute)
        return _core.PolicyStep(list(operations).index(name), probability, magnitude or 0)

    policies = arguments.read(attribute)
    is_tuple = type(policies) is tuple and set(map(type, policies)) == {tuple}
    if not is_tuple or set(map(len, policies)) != {2}:
        arguments.refuse(attribute)
    steps = [(step(first), step(second)) for first, second in policies]
    style = style_of(arguments, state, warps=True)
    return NativeOp(_core.auto_augment(list(operations.values()), steps, style), _TRAITS)


_SMOOTH = {"interpolation": InterpolationMode.BILINEAR}
POLICIES = {
    "TrivialAugmentWide": OpRule(_trivial, [{}, _SMOOTH], repeats=30),
    "RandAugment": OpRule(_rand, [{"num_ops": 3}, {"fill": 99, **_SMOOTH}], repeats=12),
    "AutoAugment": OpRule(_auto, [{"policy": policy} for policy in AutoAugmentPolicy], repeats=20),
}
