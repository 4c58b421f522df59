"""The latest small values made from large ones: a row, a sum, a product with a vector.

While it is pending, such a value keeps the large one alive. A loop that collects them would hold every
state that it has been through, so they are computed along with writes and flushes.
"""

from __future__ import annotations

from lazyarr.core import pending_summaries, watch

pending = pending_summaries


def forget() -> bool:
    """Forget them all, and say whether there were any."""
    had_some = bool(watch().summaries)
    watch().summaries.clear()
    return had_some
