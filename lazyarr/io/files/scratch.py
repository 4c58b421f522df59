"""Room for a job's temporary bytes in a folder that all its workers reach: at a URL, or on a shared disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lazyarr.io.files import hidden, paths
from lazyarr.io.files.overlapping import at_once, requests_for
from lazyarr.io.files.urls import RANGE_BYTES, Url
from lazyarr.runtime.sources import Scratch
from lazyarr.scheduler.operations import NDArray

GAP_BYTES = 1 << 18  # between two parts that are still fetched by one request

Part = tuple[int, int, NDArray]


def scratch_at(place: Any, storage_options: paths.StorageOptions = None) -> Scratch:
    """In a new hidden folder inside `place`. Those that killed processes of this machine left there are deleted."""
    home = paths.absolute(paths.writable("scratch", place, storage_options))
    folder = hidden.shared_folder(home)
    hidden.sweep(home)
    return _OnDisk(folder) if isinstance(folder, Path) else _InBucket(folder)


class _OnDisk(Scratch):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, address: int, data: NDArray) -> None:
        hidden.write(self._folder / str(address), data.reshape(-1).view("u1"), makes_folders=False)

    def get(self, parts: Sequence[Part]) -> None:
        for address, start, out in parts:
            with (self._folder / str(address)).open("rb") as file:
                file.seek(start)
                if file.readinto(out.data) < out.nbytes:
                    raise ValueError(f"{file.name} is truncated")

    def close(self) -> None:
        hidden.remove(self._folder)


class _InBucket(Scratch):
    is_remote = True

    def __init__(self, folder: Url) -> None:
        self._folder = folder

    def put(self, address: int, data: NDArray) -> None:
        (self._folder / str(address)).write_bytes(data.reshape(-1).view("u1"))

    def get(self, parts: Sequence[Part]) -> None:
        requests = list(_requests(parts))
        largest = max((len(_span(each)) for each in requests), default=0)
        at_once(self._fetch, requests, requests_for(largest))

    def _fetch(self, parts: list[Part]) -> None:
        url, span = self._folder / str(parts[0][0]), _span(parts)
        if len(data := url.fetch(span)) < len(span):
            raise ValueError(f"{url} is truncated")
        for _, start, out in parts:
            out[:] = data[start - span.start :][: len(out)]

    def close(self) -> None:
        hidden.remove(self._folder)


def _span(parts: list[Part]) -> range:
    return range(parts[0][1], max(start + len(out) for _, start, out in parts))


def _requests(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Long parts are cut, and those that lie close together in one entry are joined."""
    plain = [(address, start, out.reshape(-1, copy=False).view("u1")) for address, start, out in parts]
    cut = [
        (address, start + at, out[at : at + RANGE_BYTES])
        for address, start, out in plain
        for at in range(0, len(out), RANGE_BYTES)
    ]
    joined: list[Part] = []
    for address, start, out in sorted(cut, key=lambda part: part[:2]):
        if joined and (
            address != joined[0][0]
            or start - joined[-1][1] - len(joined[-1][2]) > GAP_BYTES
            or start + len(out) - joined[0][1] > RANGE_BYTES
        ):
            yield joined
            joined = []
        joined.append((address, start, out))
    yield from [joined] if joined else []
