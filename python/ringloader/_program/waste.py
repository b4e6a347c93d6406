"""Finds programs that would fetch far more of a frozen array than goes into a sample.

Under stock, `len(shard)` or `torch.from_numpy(shard)[row]` reads next to nothing. Here any step but
a subscript needs its arguments' elements.
"""

from operator import getitem
from typing import Any

from .. import _core
from .concat import Split
from .nodes import Container, Node, Program, whole_arguments
from .sources import Source
from .values import ARRAYS, SCALARS

_MOST_TIMES_THE_SAMPLE = 16


def _bytes_in(value: Any) -> int:
    return sum(int(array.nbytes) for array in _core.survey([value], SCALARS, ARRAYS)[1])


def reads_in_vain(program: Program, allowance: int) -> bool:
    """Judged by the first sample. It may always read `allowance` bytes."""
    parts: set[Node] = set()
    read: set[Node] = set()
    for node in (node for phase in program.phases for node in phase):
        if isinstance(node, Split) and any(
            reads_in_vain(inner, allowance) for inner in node.programs.values()
        ):
            return True
        first = node.arguments[0] if node.arguments else None
        is_part = isinstance(first, Node) and first in parts and node.function is getitem
        if is_part or isinstance(first, Source):
            parts.add(node)
        if not isinstance(node, Container):
            read.update(parts.intersection(whole_arguments(node)))
    size = sum(_bytes_in(node.example) for node in read)
    return size > allowance + _MOST_TIMES_THE_SAMPLE * _bytes_in(program.result.example)
