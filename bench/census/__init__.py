"""Datasets without images, with the idioms of eight popular public ones in each of six fields.

They were chosen for their popularity, and not for what ringloader can do with them. Each is
model-written after the project that it names, over synthetic data.
"""

import importlib

from .cases import CENSUS

__all__ = ["CENSUS"]
for _field in ("language", "forecasting", "tabular", "recommenders", "audio", "points"):
    importlib.import_module(f".{_field}", __name__)
