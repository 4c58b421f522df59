import array
import bisect
import collections
import copy
import csv
import ctypes
import dataclasses
import datetime
import fractions
import functools
import hashlib
import heapq
import io
import json
import math
import numbers
import pickle
import sqlite3
import statistics
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from showing import show

rng = np.random.default_rng(5)
x = rng.random(12)
n = np.arange(12)

# %% JSON of a reduction
show(json.loads(json.dumps({"mean": (x * 2 + 1).mean()})))

# %% JSON of a list
show(json.loads(json.dumps((x * 2 + 1).tolist())))

# %% instances
y, s = x * 2 + 1, (x * 2).sum()
show(
    isinstance(y, np.ndarray),
    isinstance(s, float),
    isinstance(s, np.floating),
    np.isscalar(s),
    isinstance(s, np.ndarray),
)

# %% the tower of numbers
kinds = numbers.Number, numbers.Real, numbers.Integral
show([[isinstance(each, kind) for kind in kinds] for each in ((x * 2).sum(), (n * 2).sum(), x * 2 + 1)])

# %% pickles and copies
y = x * 2 + 1
show(pickle.loads(pickle.dumps({"y": y, "s": (y * y).sum()})), copy.deepcopy([y[::2]]))

# %% a pickled generator
again = pickle.loads(pickle.dumps(rng))
show(again.random(3) * 2 - rng.random(3))

# %% bytes
show(hashlib.sha256(n * 2 + 1).hexdigest(), zlib.crc32(n * 3 - 1), struct.unpack("2q", n[:2] * 2 + 1))

# %% a buffer that is written to
y = (n * 0 + 1).astype(np.uint8)
io.BytesIO(b"abc").readinto(y)
memoryview(y)[5] = 9
show(y * 2 + 1, array.array("d", x[:3] * 2 + 1).tolist())

# %% a pointer
y = x * 2 + 1
ctypes.memset(y.ctypes.data, 0, 16)
show(y * 2 + 1)

# %% statistics
show(statistics.mean(x * 2 + 1), statistics.median([(x * k).sum() for k in (1, 2, 3)]), math.fsum(x * 2 + 1))

# %% statistics of reductions
show(statistics.mean([(x * k).sum() for k in (1, 2, 3)]))

# %% a fraction
show(float(fractions.Fraction((n * 2 + 1).sum(), 7)))

# %% a duration
show(str(datetime.timedelta(seconds=(n * 2.0).sum())))

# %% formatting
s = (x * 2 + 1).sum()
show(f"{s:8.3f} {(n * 2).max():04d}", "%.2f" % s, round(s, 2), str(n * 2 + 1))  # noqa: UP031

# %% reductions as keys and indices
show({(n * 2).max(): 1}[22], "abcdefghijklm"[(x * 2).argmax()], list(range((n % 2).sum())), [0] * (n > 9).sum())

# %% sorting and counting
show(sorted(x * 2 + 1)[:3], heapq.nlargest(2, x * 2 - 1), bisect.bisect(n * 2 + 1, 8))
show([(int(key), count) for key, count in collections.Counter(n * 2 % 3).items()])

# %% CSV
csv.writer(text := io.StringIO()).writerows((n * 2 + 1).reshape(3, 4))
csv.writer(text).writerow([(n * 2).sum()])
show(text.getvalue())

# %% SQLite
with sqlite3.connect(":memory:") as database:
    show(database.execute("select ? + 1", [(x * 2 + 1).sum()]).fetchone())


# %% a data class
@dataclasses.dataclass
class State:
    place: np.ndarray
    speed: np.ndarray

    def moved(self, step):
        return dataclasses.replace(self, place=self.place + step * self.speed)


show(dataclasses.asdict(State(x * 2 + 1, x - 1).moved(0.5)))


# %% dispatch by type
@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(np.ndarray, lambda value: "array")
kind_of.register(float, lambda value: "float")
show(kind_of(x * 2 + 1), kind_of((x * 2).sum()))

# %% threads
with ThreadPoolExecutor(3) as pool:
    show(list(pool.map(lambda part: (part * part + 1).sum(), np.split(x * 2 + 1, 3))))


# %% Numba reads an array
@numba.njit
def total(values):
    found = 0.0
    for each in values:
        found += each * each
    return found


show(total(x * 2 + 1))


# %% Numba writes to an array
@numba.njit
def doubled(values, shift):
    for place in range(len(values)):
        values[place] = values[place] * 2 + shift


y = x * 2 + 1
doubled(y, (x * 2).max())
show(y * 2)


# %% Numba calls NumPy
@numba.njit
def norms(values):
    scaled = values * 2 + 1
    return np.sqrt(scaled * scaled + 1) - np.zeros(len(values))


show(norms(x - 1))


# %% a ufunc of Numba's
@numba.vectorize(["float64(float64, float64)"])
def harmonic(a, b):
    return 2 * a * b / (a + b)


show(harmonic(x * 2 + 1, x + 3) * 2)
