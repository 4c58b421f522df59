"""The time of a call that is too short to time once."""

import statistics
import time


def median_seconds(call, seconds):
    """Of at least three calls, and as many as fill these seconds."""
    times = []
    while sum(times) < seconds or len(times) < 3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
