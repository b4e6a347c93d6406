"""Where pandas, Hugging Face's datasets and its tokenizers keep their data."""

from typing import Any

MANAGER, BLOCKS, BLOCK_VALUES, BLOCK_PLACES = "_mgr", "blocks", "values", "mgr_locs"
"""A pandas table's manager has blocks. Each holds the columns at some places, one to a row."""

ARROW_TABLE, ARROW_ORDER, FORMAT_OPTIONS = "_data", "_indices", "_format_kwargs"
FORMAT_TYPE, FORMAT_COLUMNS, KEEPS_OTHERS = "_format_type", "_format_columns", "_output_all_columns"
ARROW_READERS = "__getitem__", "__getitems__", "_getitem"
PADDERS = "pad", "_pad"


def places_of(placement: Any) -> list[int]:
    return placement.as_array.tolist()  # type: ignore[no-any-return]
