"""Answers the core's queries about results whose last bits only torch knows."""

from collections.abc import Sequence

import torch

from . import _core


def ask_torch(query: _core.Query, arguments: Sequence[float]) -> list[float]:
    """Empty if torch raises. The batch is then made sample by sample, and raises as well."""
    if query is _core.Query.exp:
        return torch.exp(torch.tensor(arguments, dtype=torch.float32)).tolist()
    if query is _core.Query.linspace:
        end, count, place = arguments
        return [torch.linspace(0.0, end, int(count), dtype=torch.float32)[int(place)].item()]
    from torchvision.transforms.functional import _get_perspective_coeffs

    points = [[int(x), int(y)] for x, y in zip(arguments[::2], arguments[1::2], strict=True)]
    try:
        return list(_get_perspective_coeffs(points[:4], points[4:]))
    except RuntimeError:
        return []
