"""The memory that a job may use, and what the steps of a piece take that no plan counts."""

from __future__ import annotations

from typing import NamedTuple

from lazyarr.core import Node
from lazyarr.devices import line_batches
from lazyarr.runtime.blocks import BLOCKS, grid_of
from lazyarr.runtime.sources import READ, part_of
from lazyarr.scheduler.primitives import Library

PIECE_BYTES = 16 << 20  # enough to repay a piece's graph; a larger one falls out of the processor's cache
SMALL_SHARE = 8  # a value of up to one part in so many of the limit may be computed ahead, and kept


class Budget(NamedTuple):
    """`room` is what the values that are kept leave of the `limit`."""

    limit: int
    room: int
    device: str | None = None

    @property
    def whole_bytes(self) -> int:
        """The size up to which a value is not worth cutting."""
        return min(PIECE_BYTES, self.limit // SMALL_SHARE)

    def is_small(self, node: Node) -> bool:
        return node.nbytes * SMALL_SHARE <= self.limit


def workspace(nodes: list[Node]) -> int:
    """The most that a reader or a routine takes for itself."""
    most = 0
    for node in nodes:
        if node.op is READ:
            most = max(most, *map(part_of(node).source.workspace, part_of(node).boxes))
        elif node.op is BLOCKS:
            most = max(most, grid_of(node).workspace([each.dtype.itemsize for each in node.parents[1:]]))
        elif isinstance(node.op, Library) and node.op.name != "matmul":
            most = max(most, _appetite(node, node.op))
    return most


def _appetite(node: Node, op: Library) -> int:
    operand, nbytes, options = node.parents[0], sum(parent.nbytes for parent in node.parents), dict(op.options)
    if op.name.startswith("linalg."):  # NumPy copies its operands, and LAPACK again, in double precision
        return 3 * max(1, 8 // operand.dtype.itemsize) * nbytes
    axes = options.get("axes") or [options.get("axis")]
    if op.name in ("sort", "statistic") and len(axes) == 1 and operand.dtype.kind in "iuf":
        line = operand.shape[axes[0]]
        return min(2 * nbytes, 3 * max(line_batches.BATCH_BYTES, line * line_batches.CACHE_LINE))
    return 0 if op.name in ("cumsum", "cumprod", "accumulate") else nbytes
