"""The calls on files that differ between operating systems. `posix` says what each does."""

import sys

if sys.platform == "win32":
    from lazyarr.system import windows as _own
else:
    from lazyarr.system import posix as _own

MAX_CALL_BYTES = 1 << 30  # macOS and Windows refuse to move 2 or 4 GiB at once

CLOCK_TICK_NS, REPLACES_OPEN_FILES = _own.CLOCK_TICK_NS, _own.REPLACES_OPEN_FILES
PRIVATE_FOLDER, READING = _own.PRIVATE_FOLDER, _own.READING
changed_ns, check_name, flush, flush_maps = _own.changed_ns, _own.check_name, _own.flush, _own.flush_maps
exchange, locked, replace = _own.exchange, _own.locked, _own.replace
resize, write_through_map = _own.resize, _own.write_through_map


def read_at(descriptor: int, out: memoryview, position: int) -> bool:
    """Says whether the file had all those bytes. Threads may share the descriptor."""
    while out:
        if not (count := _own.read_some(descriptor, out[:MAX_CALL_BYTES], position)):
            return False
        out, position = out[count:], position + count
    return True


def write_at(descriptor: int, data: memoryview, position: int) -> None:
    while data:
        count = _own.write_some(descriptor, data[:MAX_CALL_BYTES], position)
        data, position = data[count:], position + count
