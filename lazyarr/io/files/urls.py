"""`Url`: a place in an object store, with those methods of `Path` that make sense there."""

from __future__ import annotations

import errno
import hashlib
import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy

from lazyarr.io.files.buckets import Bucket
from lazyarr.io.files.overlapping import at_once
from lazyarr.scheduler.operations import NDArray

RANGE_BYTES = 2 << 20  # that one request reads of a larger object
REQUEST_BYTES = 1 << 20  # that could be moved in the time that a request takes to begin
PART_BYTES, MAX_PARTS, PARTS_AT_ONCE = 8 << 20, 10_000, 3  # of an upload


class Changed(ValueError):
    """An object is no longer as it was loaded."""


class Version(NamedTuple):
    """`tag` is the ETag, or where there is none the time of the last change."""

    size: int
    tag: str


def _version(meta: dict[str, Any]) -> Version:
    """Azure quotes an ETag in a header, but not in a listing."""
    return Version(meta["size"], meta["e_tag"].strip('"') if meta["e_tag"] else str(meta["last_modified"]))


def stamp_of(versions: dict[str, Version]) -> str:
    return hashlib.sha256(ascii(sorted((name, *each) for name, each in versions.items())).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class _Pins:
    """Versions by key, and None for what is missing. Unless they are from a listing, a first read adds its own."""

    versions: dict[str, Version | None]
    is_listing: bool


@dataclass(frozen=True, repr=False)
class Url:
    """A folder is a prefix of keys, and exists while an object is in it. The text of a `Url` holds no credentials."""

    bucket: Bucket = field(compare=False)
    root: str
    parts: tuple[str, ...]
    _pins: _Pins | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return "/".join([self.root, *self.parts])

    def __truediv__(self, name: str | PurePosixPath | Path) -> Url:
        return replace(self, parts=self.parts + PurePosixPath(name).parts)

    @property
    def key(self) -> str:
        return "/".join(self.parts)

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Url:
        return Url(self.bucket, self.root, self.parts[:-1])

    def is_relative_to(self, other: object) -> bool:
        return isinstance(other, Url) and (self.root, self.parts[: len(other.parts)]) == (other.root, other.parts)

    def relative_to(self, other: Any) -> Path:
        assert self.is_relative_to(other)
        return Path(*self.parts[len(other.parts) :])

    # What is there?

    def pinned(self) -> Url:
        """The same place. Each object at or below it stays as it is first read, or else a read raises `Changed`."""
        return replace(self, _pins=_Pins({}, False))

    def listed(self) -> Url:
        """The same, for a folder whose objects stay as they are now. It says what exists with no further request."""
        if self.bucket.is_web:
            return self.pinned()
        versions = {(self / name).key: version for name, version in self.files().items()}
        return replace(self, _pins=_Pins({**versions}, True))

    def version(self) -> Version | None:
        """None unless this is an object."""
        if self._pins and (self._pins.is_listing or self.key in self._pins.versions):
            return self._pins.versions.get(self.key)
        try:  # and not by HEAD, which a signed URL does not allow, and whose failure gives no cause
            return _version(self._get().meta) if self.parts else None
        except FileNotFoundError:
            return None

    def files(self) -> dict[str, Version]:
        """All objects below this folder, by their paths in it."""
        if self._pins and self._pins.is_listing:
            return self._below(self._pins.versions.items())
        metas = self._listing(lambda store: [meta for batch in store.list(self.key or None) for meta in batch])
        found = self._below((meta["path"], _version(meta)) for meta in metas)
        # Some tools stand an empty object in for a folder.
        folders = {name.rsplit("/", up)[0] for name in found for up in range(1, name.count("/") + 1)}
        return {name: version for name, version in found.items() if version.size or name not in folders}

    def stamp(self) -> str:
        """Text that changes whenever the object does, or anything in the folder."""
        versions = {".": version} if (version := self.version()) else self.files()
        if not versions:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return stamp_of(versions)

    def members(self) -> dict[str, Version | None]:
        """What is directly in this folder, by name. A folder has no version."""
        found = self._listing(lambda store: store.list_with_delimiter(self.key or None))
        files = self._below((meta["path"], _version(meta)) for meta in found["objects"])
        return {**files, **dict.fromkeys(prefix.rpartition("/")[2] for prefix in found["common_prefixes"])}

    def iterdir(self) -> list[Url]:
        return [self / name for name in sorted(self.members())]

    def is_file(self) -> bool:
        return self.version() is not None

    def is_dir(self) -> bool:
        if self.bucket.is_web:
            return False
        first = self._listing(lambda store: next(iter(store.list(self.key or None, chunk_size=2)), []))
        return any(meta["path"] != self.key for meta in first)

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def _below(self, versions: Iterable[tuple[str, Version | None]]) -> dict[str, Version]:
        prefix = f"{self.key}/".lstrip("/")
        return {key[len(prefix) :]: each for key, each in versions if each and key.startswith(prefix)}

    def _listing(self, request: Callable[[Any], Any]) -> Any:
        if self.bucket.is_web:
            raise ValueError(f"{self}: a web server cannot be listed; give the URL of each file or Zarr array")
        return self._call(request)

    # Reading.

    def fetch(self, span: range | None = None) -> NDArray:
        """The object's bytes or some of them, by one request. They may not be written to."""
        return self._body(self._get(span))

    def read_bytes(self) -> bytes:
        return self.fetch().tobytes()

    def fill(self, start: int, out: NDArray, requests: int = 8) -> None:
        """With the bytes from `start` on, by so many requests at once."""

        def fill(at: int) -> None:
            part = out[at : at + RANGE_BYTES]
            if len(data := self.fetch(range(start + at, start + at + len(part)))) < len(part):
                raise ValueError(f"{self} is truncated")
            part[:] = data

        at_once(fill, range(0, len(out), RANGE_BYTES), requests)

    def open(self, mode: str = "rb") -> BinaryIO:
        """To read it as it is now. A small object takes one request."""
        assert mode == "rb"
        url = self if self._pins else self.pinned()
        if (answer := url._get()).meta["size"] > RANGE_BYTES:
            return io.BufferedReader(_Reader(url, answer.meta["size"]), 1 << 16)
        file = io.BytesIO(self._body(answer).data)
        file.name = str(self)
        return file

    def _get(self, span: range | None = None) -> Any:
        """An answer whose body is still to be read."""
        pins, options = self._pins, {} if span is None else {"range": (span.start, span.stop)}
        if pins and (pins.is_listing or self.key in pins.versions) and not pins.versions.get(self.key):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        try:
            answer = self._call(lambda store: store.get(self.key, options=options))
        except FileNotFoundError:
            self._check(None)
            raise
        except OSError as error:
            if pins and span and "answered 416" in str(error):  # that the object ends before the span
                self._get()
            raise
        self._check(_version(answer.meta))
        return answer

    def _check(self, version: Version | None) -> None:
        if self._pins and self._pins.versions.setdefault(self.key, version) != version:
            raise Changed(f"{self} has been rewritten or removed since it was loaded; load it again") from None

    def _body(self, answer: Any) -> NDArray:
        return numpy.frombuffer(self._call(lambda _: answer.bytes()), numpy.uint8)

    # Writing. An object appears whole or not at all.

    def check_writable(self) -> None:
        if self.bucket.is_web:
            raise ValueError(f"{self}: a web server is only read from; write to a bucket, such as s3://...")

    def write_bytes(self, data: Any) -> None:
        """`data` is `bytes`, or an array of them."""
        self._put(data, _part_bytes(len(data)))

    def upload(self, path: Path) -> None:
        """Python reads each part of a large file, and so Ctrl-C is seen."""
        if (nbytes := path.stat().st_size) <= PART_BYTES:
            self.write_bytes(path.read_bytes())
            return
        with path.open("rb") as file:
            self._put(iter(lambda: file.read(_part_bytes(nbytes)), b""), _part_bytes(nbytes))

    def _put(self, data: Any, size: int) -> None:
        self._call(lambda store: store.put(self.key, data, chunk_size=size, max_concurrency=PARTS_AT_ONCE))

    def update(self, change: Callable[[bytes], bytes | None]) -> None:
        """Replace an object by what `change` makes of it, if anything, with no other writer in between."""
        while True:
            meta = (answer := self._get()).meta
            if (new := change(self._body(answer).tobytes())) is None:
                return
            condition = {name: meta[name] for name in ("e_tag", "version") if meta[name]}
            try:
                self._call(partial(_put_if, self.key, new, condition))
                return
            except OSError as error:
                if error.errno != errno.ESTALE:
                    raise

    def copy_to(self, other: Url) -> None:
        """By the store itself, within one bucket."""
        self._call(lambda store: store.copy(self.key, other.key))

    def remove(self, names: Iterable[str]) -> None:
        """These objects below this folder, in any order."""
        if keys := [(self / name).key for name in names]:
            self._call(lambda store: store.delete(keys))

    def _call(self, request: Callable[[Any], Any]) -> Any:
        return self.bucket.call(str(self), request)


class Pinned(NamedTuple):
    """As a `Held` is for a path. Its `Url` checks each read itself."""

    name: Url

    def stamp(self) -> object:
        return None if self.name.bucket.is_web and not self.name.is_file() else (str(self.name), self.name.stamp())

    def read(self, read: Callable[[Url], Any], names: Iterable[str] = ()) -> Any:
        return read(self.name)


def _put_if(key: str, data: bytes, condition: dict[str, str], store: Any) -> None:
    store.put(key, data, mode=condition)


def _part_bytes(nbytes: int) -> int:
    return max(PART_BYTES, nbytes // MAX_PARTS + 1)


class _Reader(io.RawIOBase):
    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size, self._position, self.name = url, size, 0, str(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        out = numpy.frombuffer(buffer, numpy.uint8)[: max(0, self._size - self._position)]
        self._url.fill(self._position, out)
        self._position += len(out)
        return len(out)

    def readall(self) -> bytes:
        self.readinto(rest := bytearray(max(0, self._size - self._position)))
        return bytes(rest)
