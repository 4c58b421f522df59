"""Text without the credentials that it may hold."""

from __future__ import annotations

import re

HIDDEN = "***"
SECRET_NAME = r"(?i:secret|token|passw|credential|authorization|cookie|(?:access|account|master|sas|api)[_-]?key|sas_)"

_USER = r"(?<=://)(?:[^\s/:@'\"]+:(?!\d+/)[^\s@'\"]*@)?(?:[^\s/'\"]*@)?"  # a password may hold "/" and "@"
_QUERY = r"(://[^\s'\"]*?\?)[^\s/?='\"]*=[^\s'\"]*"
_OPTION = rf"({SECRET_NAME}[\w-]*['\"]?\]?\s*[:=]\s*[a-z]?(['\"])).*?(\2)"


def redacted(text: str) -> str:
    """Without the user, password and query of each URL, and the quoted values of options with telling names."""
    text = re.sub(_USER, lambda match: match[0] and f"{HIDDEN}@", text)
    return re.sub(_OPTION, rf"\1{HIDDEN}\3", re.sub(_QUERY, rf"\1{HIDDEN}", text))
