"""One chunk of a Zarr array with the usual codecs, in the calling thread and with no copy that can be avoided."""

from __future__ import annotations

import os
import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy

from lazyarr.devices.buffers import allocate
from lazyarr.io.files import hidden
from lazyarr.io.files.paths import Place
from lazyarr.scheduler.operations import DType, NDArray
from lazyarr.scheduler.window import Shape, whole

SAMPLE_BYTES = 1 << 16
MOST_GROWTH = 1.01  # of a sample, for which a faster level is taken

_IN_PLACE = "zstd", "blosc"  # these decode into memory that they are given
_COMPRESSORS = (*_IN_PLACE, "gzip", "zlib")
_SHUFFLES = "noshuffle", "shuffle", "bitshuffle"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class Chunks:
    """`dtype` and `is_fortran` are as stored. The `compressor` is one of numcodecs', or None."""

    shape: Shape
    dtype: DType
    is_fortran: bool
    fill_value: Any
    compressor: Any

    def workspace(self, nbytes: int, is_copied: bool, is_remote: bool) -> int:
        """For a chunk of so many bytes, which `is_copied` unless the caller's array lies as the chunk does."""
        copies = 0 if self.compressor is None else 1 if self.compressor.codec_id in _IN_PLACE else 4
        return is_copied * nbytes + (copies + is_remote) * _compressed_at_most(nbytes)

    def lies_like(self, x: NDArray) -> bool:
        return (x.shape, x.dtype) == (self.shape, self.dtype) and self._in_stored_order(x).flags.c_contiguous

    def spare(self) -> NDArray:
        """An array that lies as a chunk does, from the pool."""
        buffer = allocate(prod(self.shape) * self.dtype.itemsize)
        return self._in_stored_order(buffer.view(self.dtype, whole(self.shape[:: -1 if self.is_fortran else 1])))

    def read(self, path: Place, out: NDArray) -> None:
        """`out` lies like a chunk."""
        plain = self._in_stored_order(out).reshape(-1).view(numpy.uint8)
        try:
            data = _contents(path, plain if self.compressor is None else None, _compressed_at_most(out.nbytes))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            out[...] = self.fill_value
            return
        if self.compressor is not None and self._will_fill(data, out.nbytes):
            self.compressor.decode(data, plain)
        elif data is not plain:
            data = data if self.compressor is None else numpy.frombuffer(self.compressor.decode(data), numpy.uint8)
            if len(data) != len(plain):
                raise ValueError(f"a chunk has {len(data):,} bytes, and not {len(plain):,}")
            plain[:] = data

    def write(self, path: Place, data: NDArray) -> None:
        """`data` lies like a chunk."""
        flat = self._in_stored_order(data).reshape(-1)
        hidden.write(
            path, flat.view(numpy.uint8) if self.compressor is None else _quickest(self.compressor, flat).encode(flat)
        )

    def _in_stored_order(self, x: NDArray) -> NDArray:
        return x.T if self.is_fortran else x

    def _will_fill(self, data: NDArray, nbytes: int) -> bool:
        """A codec says nothing if it leaves the end of its output as it was, and Blosc reads past a short input."""
        header = data[:18].tobytes()
        if self.compressor.codec_id == "zstd":
            return len(header) > 5 and header.startswith(_ZSTD_MAGIC) and _zstd_size(header) in (None, nbytes)
        if self.compressor.codec_id != "blosc":
            return False
        if len(header) < 16 or (sizes := struct.unpack_from("<4xI4xI", header))[1] > len(data):
            raise ValueError("a chunk is truncated")
        return bool(sizes[0] == nbytes)


def chunks_of(array: Any) -> Chunks | None:
    """None for what Zarr itself must read and write, such as shards, filters and text."""
    import numcodecs

    metadata, dtype = array.metadata, array.dtype
    if dtype.kind not in "biufc":
        return None
    if metadata.zarr_format == 2:
        if metadata.filters or (metadata.compressor and metadata.compressor.codec_id not in _COMPRESSORS):
            return None
        fill_value = 0 if metadata.fill_value is None else metadata.fill_value
        return Chunks(array.chunks, dtype, metadata.order == "F", fill_value, metadata.compressor)
    first, *rest = (codec.to_dict() for codec in metadata.codecs)
    if first["name"] != "bytes" or len(rest) > 1 or any(codec["name"] not in _COMPRESSORS for codec in rest):
        return None
    compressor, endian = None, first.get("configuration", {}).get("endian", "=")
    for codec in rest:
        shuffle = {"shuffle": _SHUFFLES.index(codec["configuration"]["shuffle"])} if codec["name"] == "blosc" else {}
        compressor = numcodecs.get_codec({"id": codec["name"]} | codec["configuration"] | shuffle)
    return Chunks(array.chunks, dtype.newbyteorder(endian), False, metadata.fill_value, compressor)


def _quickest(compressor: Any, flat: NDArray) -> Any:
    """Zstandard's level 0 leaves the effort to the encoder. On noisy floats, level 1 is as tight and thrice as fast."""
    if compressor.codec_id != "zstd" or compressor.level or flat.nbytes < 16 * SAMPLE_BYTES:
        return compressor
    fast, sample = type(compressor)(1, compressor.checksum), flat[len(flat) // 2 :][: SAMPLE_BYTES // flat.itemsize]
    return fast if len(fast.encode(sample)) <= MOST_GROWTH * len(compressor.encode(sample)) else compressor


def _compressed_at_most(nbytes: int) -> int:
    return nbytes + nbytes // 256 + 1024


def _zstd_size(header: bytes) -> int | None:
    """Of the first frame, by RFC 8878. Where that does not say, numcodecs checks that the output is filled."""
    flags = header[4]
    is_one_segment = flags >> 5 & 1
    start, width = 6 - is_one_segment + (0, 1, 2, 4)[flags & 3], (is_one_segment, 2, 4, 8)[flags >> 6]
    return int.from_bytes(header[start : start + width], "little") + 256 * (width == 2) if width else None


def _contents(path: Place, out: NDArray | None, usual: int) -> NDArray:
    """In `out` if that has the size. Otherwise the memory has the `usual` size, so that the pool finds it again."""
    if not isinstance(path, Path):
        return path.fetch()
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if out is None or size != len(out):
            out = allocate(max(size, usual)).block[:size]
        count = file.readinto(out.data)
    return out if count == size else out[:count]
