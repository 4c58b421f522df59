"""How a compiled kernel is called.

    i64 kernel(ptr words, ptr workspace, i64 start, i64 stop, i64 phase)

It runs the points from `start` to `stop` of the flattened outer loops. In a divisible kernel a loop over
chunks stands outside those. It returns 0, or 1 + the number of the value that failed; that value's
operands are then the first words of the workspace. Row scratch comes after them.

`words` has 8 bytes each for: the address of the partial folds, the number of chunks, a chunk's extent;
each loop's extent; each stride of class OTHER, access by access; each access's address (or offset,
for a position or scratch); each scalar.
"""

from enum import IntEnum

SIGNATURE = "i64 @kernel(ptr %words, ptr %workspace, i64 %start, i64 %stop, i64 %phase)"
FAILURE_BYTES = 64
PARTIAL_BYTES = 16  # for each fold, chunk and outer point: a value and a position


class Phase(IntEnum):
    WHOLE = 0
    PART = 1  # fold one chunk into the partials
    COMBINE = 2  # fold the partials, and finish the row
