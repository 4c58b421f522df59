"""The time of a call that is too short to time once."""

import statistics
import time


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call, seconds):
    """Of at least three calls, and as many as fill these seconds."""
    times, spent = [], 0.0
    while spent < seconds or len(times) < 3:
        times.append(seconds_of(call))
        spent += times[-1]
    return statistics.median(times)
