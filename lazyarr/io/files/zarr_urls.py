"""A folder at a URL as a store of Zarr's. Zarr's own for obstore would check no ETag, and hide no credentials."""

from __future__ import annotations

import asyncio
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.storage import MemoryStore

from lazyarr.io.files.urls import Url


class UrlStore(MemoryStore):
    """Only for what reading and writing an array's values asks of a store."""

    def __init__(self, folder: Url, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self._folder = folder

    def __str__(self) -> str:
        return str(self._folder)

    def with_read_only(self, read_only: bool = False) -> UrlStore:
        return UrlStore(self._folder, read_only)

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            data = await asyncio.to_thread(_fetched, self._folder / key, byte_range)
        except FileNotFoundError:
            return None
        return (prototype or default_buffer_prototype()).buffer.from_array_like(data)

    async def set(self, key: str, value: Buffer, byte_range: Any = None) -> None:
        await asyncio.to_thread((self._folder / key).write_bytes, value.as_numpy_array())

    async def delete(self, key: str) -> None:
        if await asyncio.to_thread((self._folder / key).is_file):
            await asyncio.to_thread(self._folder.remove, [key])


def _fetched(url: Url, wanted: ByteRequest | None) -> Any:
    if isinstance(wanted, RangeByteRequest):
        return url.fetch(range(wanted.start, wanted.end))
    if wanted is None or (version := url.version()) is None:
        return url.fetch()
    start = wanted.offset if isinstance(wanted, OffsetByteRequest) else max(0, version.size - wanted.suffix)
    return url.fetch(range(start, version.size))
