"""Each Python under Wine begins with this. Wine 8 has no `CopyFile2`, and ends the process at `shutil.copy2`."""

import _winapi
import sys


def copy_file(source: str, target: str, flags: int) -> None:
    import ctypes

    sys.audit("_winapi.CopyFile2", source, target, flags)
    if not ctypes.WinDLL("kernel32", use_last_error=True).CopyFileW(source, target, False):
        raise ctypes.WinError(ctypes.get_last_error())


_winapi.CopyFile2 = copy_file
