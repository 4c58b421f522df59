"""`Url`: a place in an object store, with those methods of `Path` that make sense there."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy

from lazyarr.io.files.buckets import Bucket
from lazyarr.io.files.overlapping import at_once
from lazyarr.scheduler.operations import NDArray

RANGE_BYTES = 2 << 20  # that one request reads of a larger object
REQUEST_BYTES = 1 << 20  # that could be moved in the time that a request takes to begin
PART_BYTES, MAX_PARTS, PARTS_AT_ONCE = 8 << 20, 9_999, 3  # of an upload
_NO_TIME = "1970-01-01 "  # what obstore gives if a server tells none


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

    @cached_property
    def keys(self) -> list[str]:
        """Of a listing."""
        return sorted(self.versions)


@dataclass(frozen=True, repr=False)
class Url:
    """A folder is a prefix of keys, and exists while an object is in it. The text of a `Url` holds no credentials."""

    bucket: Bucket = field(compare=False)
    root: str
    parts: tuple[str, ...]
    _pins: _Pins | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return "/".join([self.root, *self.parts])

    def __truediv__(self, name: str | PurePath) -> Url:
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

    @property
    def parents(self) -> list[Url]:
        return [self.parent, *self.parent.parents] if self.parts else []

    def is_relative_to(self, other: object) -> bool:
        return isinstance(other, Url) and (self.root, self.parts[: len(other.parts)]) == (other.root, other.parts)

    def relative_to(self, other: Any) -> PurePosixPath:
        assert self.is_relative_to(other)
        return PurePosixPath(*self.parts[len(other.parts) :])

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
        try:  # a signed URL allows no HEAD
            return _version(self._get(head=not self.bucket.is_web).meta) if self.parts else None
        except FileNotFoundError:
            return None

    def files(self) -> dict[str, Version]:
        """All objects below this folder, by their paths in it."""
        if self._pins and self._pins.is_listing:
            keys, versions = self._pins.keys, self._pins.versions
            keys = keys[bisect_left(keys, f"{self.key}/") : bisect_left(keys, f"{self.key}0")] if self.key else keys
            return self._below((key, versions[key]) for key in keys)
        metas = self._listing(lambda store: [meta for batch in store.list(self.key or None) for meta in batch])
        found = self._below((meta["path"], _version(meta)) for meta in metas)
        # Some tools stand an empty object in for a folder.
        folders = {name.rsplit("/", up)[0] for name in found for up in range(1, name.count("/") + 1)}
        return {name: version for name, version in found.items() if version.size or name not in folders}

    def stamp(self) -> str:
        """Text that changes whenever the object does, or anything in the folder."""
        if (version := self.version()) and version.tag.startswith(_NO_TIME):
            return uuid.uuid4().hex
        versions = {".": version} if version else {} if self.bucket.is_web else self.files()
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

    def _get(self, span: range | None = None, head: bool = False) -> Any:
        """An answer whose body is still to be read."""
        pins, options = self._pins, {"head": head} if span is None else {"range": (span.start, span.stop)}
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

    def mkdir(self, parents: bool, exist_ok: bool) -> None:
        """A folder comes with its first object."""

    def write_bytes(self, data: Any) -> None:
        """`data` is `bytes`, or an array of them. It is not copied."""
        if len(view := memoryview(data)) > PART_BYTES:
            self.write_parts((view[at : at + PART_BYTES] for at in range(0, len(view), PART_BYTES)), len(view))
        else:
            self._call(lambda store: store.put(self.key, view, use_multipart=False))

    def write_parts(self, parts: Iterator[Any], nbytes: int) -> None:
        """They have about `nbytes` in all. Ctrl-C is seen between them."""
        size = max(PART_BYTES, nbytes // MAX_PARTS + 1)
        self._call(lambda store: store.put(self.key, parts, chunk_size=size, max_concurrency=PARTS_AT_ONCE))

    def upload(self, path: Path) -> None:
        with path.open("rb") as file:
            if (nbytes := path.stat().st_size) > PART_BYTES:
                self.write_parts(iter(lambda: file.read(PART_BYTES), b""), nbytes)
            else:
                self.write_bytes(file.read())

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
    has_stamp: bool = True

    def stamp(self) -> object:
        return (str(self.name), self.name.stamp()) if self.has_stamp else None

    def read(self, read: Callable[[Url], Any], names: Iterable[str] = ()) -> Any:
        return read(self.name)


def _put_if(key: str, data: bytes, condition: dict[str, str], store: Any) -> None:
    store.put(key, data, mode=condition)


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
