"""What users name a file by."""

from __future__ import annotations

import os
import re
from typing import Any

# `Path` leaves one slash of the two, fsspec chains schemes by "::", and a single letter is a drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+)(?::/|::.*:/)", re.IGNORECASE)


def local(name: str, path: Any) -> str:
    """The path as text. The error shows only the scheme of a URL, whose rest may hold a password."""
    text = os.fsdecode(path)
    if url := _URL.match(text):
        raise ValueError(f"{name}: a URL ({url[1]}://...) is not supported; give the path of a local file or folder")
    return text
