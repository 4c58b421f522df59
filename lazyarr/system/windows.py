"""Windows. `posix` says what each function does."""

from __future__ import annotations

import ctypes
import errno
import msvcrt
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path
from typing import Any, BinaryIO

import numpy

from lazyarr.scheduler.operations import NDArray

assert sys.platform == "win32"

CLOCK_TICK_NS = 17_000_000
REPLACES_OPEN_FILES = False  # nor does it rename a folder around one
PRIVATE_FOLDER = 0o777  # a file keeps the rights of the folder that it was made in, also when it is moved out
READING = os.O_RDONLY | os.O_BINARY

_PAUSES = 0.001, 0.01, 0.05, 0.1, 0.3, 0.5  # seconds
_RESERVED = re.compile(r'.*[<>:"\\|?*\x00-\x1f].*|.*[. ]|(con|prn|aux|nul|(com|lpt)[1-9]) *(\..*)?', re.I | re.S)
_EPOCH = 116_444_736_000_000_000  # 1970, in the system's units of 100 ns from 1601
_END_OF_FILE, _FOREVER = 38, 0xFFFFFFFF
_BASIC_INFO, _LENGTH_INFO = 0, 6
_READ_ATTRIBUTES, _SHARE_ALL, _OPEN_EXISTING, _ALSO_FOLDERS = 0x80, 7, 3, 0x02000000

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _Overlapped(ctypes.Structure):
    _fields_ = ("status", LPVOID), ("count", LPVOID), ("position", ctypes.c_uint64), ("event", HANDLE)


def _function(name: str, result: Any, *parameters: Any, failure: int | None = 0) -> Any:
    def checked(given: Any, *_: object) -> Any:
        if given == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return given

    function = _kernel32[name]
    function.restype, function.argtypes, function.errcheck = result, parameters, checked
    return function


_read = _function("ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_write = _function("WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_open = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE, failure=HANDLE(-1).value)
_close = _function("CloseHandle", BOOL, HANDLE)
_get = _function("GetFileInformationByHandleEx", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_set = _function("SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_mutex = _function("CreateMutexW", HANDLE, LPVOID, BOOL, LPCWSTR, failure=None)
_acquire = _function("WaitForSingleObject", DWORD, HANDLE, DWORD, failure=0xFFFFFFFF)
_release = _function("ReleaseMutex", BOOL, HANDLE)


def _move(function: Any, descriptor: int, data: memoryview, position: int) -> int:
    address, count = numpy.frombuffer(data, numpy.uint8).ctypes.data, DWORD()
    where = _Overlapped(position=position)
    function(msvcrt.get_osfhandle(descriptor), address, data.nbytes, ctypes.byref(count), ctypes.byref(where))
    return count.value


def read_some(descriptor: int, out: memoryview, position: int) -> int:
    try:
        return _move(_read, descriptor, out, position)
    except OSError as error:
        if error.winerror == _END_OF_FILE:
            return 0
        raise


def write_some(descriptor: int, data: memoryview, position: int) -> int:
    return _move(_write, descriptor, data, position)


def check_name(name: str) -> None:
    """Such a name would stand for a device, a drive, a hidden stream or another file."""
    if _RESERVED.fullmatch(name):
        raise OSError(errno.EINVAL, "Windows does not allow this name for a file", name)


def changed_ns(path: str | Path, status: os.stat_result) -> int:
    """`st_ctime` is when the file was made. FAT keeps no time of change."""
    handle = _open(str(path), _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, _ALSO_FOLDERS, None)
    try:
        _get(handle, _BASIC_INFO, times := (ctypes.c_int64 * 5)(), ctypes.sizeof(times))
    finally:
        _close(handle)
    return (int(times[3]) - _EPOCH) * 100 if times[3] > 0 else status.st_mtime_ns


def resize(file: BinaryIO, nbytes: int) -> bool:
    """`truncate` would write all the zeros."""
    _set(msvcrt.get_osfhandle(file.fileno()), _LENGTH_INFO, ctypes.byref(ctypes.c_int64(nbytes)), 8)
    return False


def write_through_map(file: BinaryIO, position: int, block: NDArray) -> bool:
    return False


def flush(files: Sequence[Path]) -> None:
    for path in files:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def flush_maps(path: Path) -> None:
    """No call makes a write through a map show in a file's times."""


def replace(source: Path, target: Path) -> None:
    """It fails while anyone has either open, as a reader or a virus scanner does for a moment."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    try:
        return os.replace(source, target)
    except PermissionError as error:
        error.add_note("Windows does not replace a file that is open or mapped, in this program or another.")
        raise


def exchange(one: Path, other: Path) -> bool:
    return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A folder has no locks, so a mutex is named after it."""
    status = folder.stat()
    mutex = _mutex(None, False, f"lazyarr-{status.st_dev}-{status.st_ino}")
    try:
        _acquire(mutex, _FOREVER)
        try:
            yield
        finally:
            _release(mutex)
    finally:
        _close(mutex)
