"""Time single calls in a loop: on small arrays beside NumPy, and their recording on 100,000 elements.

python benchmarks/calls.py [small] [recorded] [text that a call must contain]
"""

import statistics
import sys
import time

import numpy

import lazyarr

# Calls, with " ; " between them. An element of each result is read.
SMALL = """
v + w ; v * 2.5 ; v ** 2 ; v ** 1.7 ; -v ; v > 0.5 ; m + v[:10] ; m.T + 1 ; m.T * m ; np.exp(m.T) ; p + [1.0, 2.0, 3.0]
i * 0.5 ; i % 7 ; np.maximum(v, 0) ; np.sqrt(v) ; np.add(v, w, out=u) ; np.multiply(v, 2, u) ; none * 2 ; z * z ; abs(z)
z.real * 2 ; z.conj() ; np.angle(z) ; np.divmod(v, 0.3) ; np.divide(v, w, out=u, where=mask) ; np.add(v, w, dtype="f4")
v.sum() ; np.sum(m, axis=0) ; m.sum(1, keepdims=True) ; m.T.sum(0) ; m[:, 1].sum() ; t.sum((0, 1)) ; mask.sum()
v.mean() ; np.mean(m, axis=1) ; i.mean() ; v.std() ; np.var(m, axis=0) ; m.std(1, ddof=1) ; v.max() ; np.prod(p)
np.max(m, axis=1, keepdims=True) ; v.argmax() ; np.argmin(m, axis=1) ; mask.any() ; np.all(mask) ; np.ptp(v)
np.count_nonzero(mask) ; np.cumsum(v) ; np.median(v) ; np.percentile(v, 90) ; np.average(v, weights=w) ; np.nanmean(v)
np.add.reduce(v) ; np.maximum.accumulate(v) ; np.subtract.outer(p, p) ; np.add.at(u, i, 1.0) ; np.trace(m) ; np.cov(m)
np.linalg.norm(p) ; np.linalg.norm(m, axis=1) ; m @ m ; np.dot(p, p) ; m.T @ v[:10] ; np.dot(i, v) ; t @ t
np.dot(t, t[0]) ; np.outer(p, p) ; np.cross(p, p) ; np.inner(p, p) ; np.kron(p, p) ; np.tensordot(t, t, 2)
np.einsum("ij,ij->i", m, m) ; np.einsum("ij,jk->ik", m, m) ; np.einsum("bij,bj->bi", t, t[0]) ; np.linalg.inv(m)
np.linalg.solve(m, v[:10]) ; np.linalg.det(m) ; np.linalg.eigh(m) ; np.linalg.svd(m) ; np.fft.fft(v) ; np.fft.fft2(m)
np.zeros(3) ; np.ones((4, 4)) ; np.empty(100) ; np.full(10, 2.5) ; np.zeros_like(v) ; np.eye(3) ; np.arange(100)
np.arange(0, 1, 0.1) ; np.linspace(0, 1, 50) ; np.linspace(0, k, 50) ; np.meshgrid(p, p) ; np.diag(p) ; np.triu(m)
np.array([1.0, 2.0, k]) ; np.array([[1.0, k], [0.0, 1.0]]) ; np.array([p, p]) ; np.asarray(v) ; v.copy() ; v.astype(int)
v.reshape(10, 10) ; m.ravel() ; m.flatten() ; t.transpose(2, 0, 1) ; np.expand_dims(v, 0) ; np.squeeze(m[:1])
np.flip(v) ; np.atleast_2d(v) ; np.broadcast_to(p, (4, 3)) ; np.split(v, 2) ; np.diag(m) ; np.moveaxis(t, 0, -1)
np.concatenate([v, w]) ; np.stack([v, w]) ; np.vstack([v, w]) ; np.hstack([p, 1.0]) ; np.column_stack([v, w])
np.append(v, 1.0) ; np.tile(p, 4) ; np.repeat(p, 4) ; np.roll(v, 1) ; np.roll(m, -1, axis=0) ; np.pad(m, 1)
np.pad(v, (2, 2), mode="edge") ; np.diff(v) ; np.gradient(v) ; np.delete(v, 3) ; np.insert(v, 3, 1.0) ; np.r_[p, 1.0]
np.where(mask, v, w) ; np.where(v > 0.5, 1.0, k) ; np.clip(v, 0.2, 0.8) ; v.clip(0, k) ; np.round(v, 2)
np.isclose(v, w) ; np.allclose(v, w) ; np.array_equal(v, w) ; np.nan_to_num(v) ; np.select([mask], [v]) ; np.sinc(v)
v[i] ; m[i[:5] % 10] ; m[:, [1, 3]] ; m[j, j] ; v[mask] ; m[m > 0.5] ; v[v > 2] ; v[v > k % 97 / 99].mean() ; v.take(i)
u[i] = w ; u[mask] = 0 ; u[mask] = v[mask] ; u[mask] += 1 ; u[:3] = [1.0, 2.0, 3.0] ; u.fill(0) ; np.copyto(u, v)
np.fill_diagonal(n, 0) ; np.take_along_axis(m, j[:, None], 1) ; np.sort(v) ; np.argsort(v) ; np.searchsorted(s, 0.5)
np.where(mask) ; np.nonzero(m > 0.5) ; mask.nonzero() ; np.argwhere(mask) ; np.flatnonzero(mask) ; np.unique(i)
np.interp(v, s, w) ; np.convolve(v, p, "same") ; np.bincount(i) ; np.histogram(v, 10) ; np.polyval(p, v) ; np.isin(i, j)
np.unravel_index(k % 100, (10, 10)) ; np.trapezoid(v) ; p.tolist() ; v.item(3) ; np.shape(v) ; np.isscalar(v) ; sum(p)
np.random.rand() ; np.random.randn(3) ; np.random.normal(v, 1.0) ; np.random.choice(10, p=odds) ; np.random.shuffle(u)
np.random.randint(0, 9, 5) ; np.random.permutation(v) ; rng.random(3) ; rng.uniform(0, 1, 3) ; rng.poisson(v)
"""
RECORDED = """
v + w ; v ** 2 ; v ** 1.7 ; v ** np.float64(3) ; np.add(v, w, out=u) ; np.where(mask, v, 0.0) ; np.clip(v, 0.2, 0.8)
np.concatenate([v, w]) ; np.stack([v, w], axis=1) ; np.hstack((m, m)) ; np.tile(v, 2) ; np.repeat(v, 2)
np.roll(m, 1, 0) ; np.pad(m, ((1, 1), (2, 2))) ; v.take(i) ; v[i] ; m[:, j] ; v[(i + 1) % 1000] ; u[i] = w
u[mask] = 0.5 ; np.cumsum(v) ; np.einsum("ij,ij->i", m, m) ; np.meshgrid(v[:300], w[:300]) ; np.linalg.norm(m, axis=1)
np.gradient(m) ; np.fft.fft2(m) ; m.reshape(-1) ; m.transpose(1, 0) ; np.expand_dims(v, 0) ; np.split(v, 2)
np.asarray(v) ; m.std(0) ; np.triu(m) ; np.linspace(0, 1, 100_000) ; np.arange(100_000)
np.subtract.outer(v[:300], w[:300]) ; np.isclose(v, w)
np.sort(v) ; np.exp(v[k % 9999 : k % 9999 + 70_000])
"""
SECONDS, TURNS = 0.002, 5


def operands(np, size, side):
    rng = numpy.random.default_rng(0)
    data = {name: rng.random(size) for name in "uvw"} | {name: rng.random((side, size // side)) for name in "mn"}
    data |= {"p": rng.random(3), "t": rng.random((4, 4, 4)), "z": data["v"] + 1j, "s": numpy.sort(data["v"])}
    data |= {"i": rng.permutation(size), "j": rng.permutation(side), "mask": data["v"] > 0.5}
    data |= {"none": numpy.zeros(0), "odds": numpy.full(10, 0.1)}
    return {name: np.array(x) for name, x in data.items()} | {"np": np, "rng": np.random.default_rng(0)}


def loop_of(call, names, is_read):
    """A function that makes the call so many times, and gives the seconds for one."""
    try:
        result, statement = eval(call, names | {"k": 1}), f"r = {call}"
    except SyntaxError:
        result, statement = names["u"], f"{call}; r = u"
    if isinstance(result, tuple | list):
        result, statement = result[0], f"{statement}; r = r[0]"
    if is_read and getattr(result, "size", 0):
        statement += f"; r[{'0, ' * result.ndim}]" if result.ndim else "; float(r)"
    elif not is_read and statement.endswith("r = u"):
        statement += "; u = v.copy()"  # or the flush would come to evaluate the writes
    text = (
        f"def loop(count, u=u):\n start = now()\n for k in range(count): {statement}\n return (now() - start) / count"
    )
    exec(text, names := names | {"now": time.perf_counter})
    return names["loop"]


def microseconds(*loops):
    """The best of a few turns, once the line is known to be in a loop."""
    counts = [int(SECONDS / min(loop(20), loop(20))) + 1 for loop in loops]
    turns = [[loop(count) * 1e6 for loop, count in zip(loops, counts, strict=True)] for _ in range(TURNS)]
    return [min(times) for times in zip(*turns, strict=True)]


def calls(table, texts):
    every = [call for line in table.strip().splitlines() for call in line.split(" ; ")]
    return [call for call in every if not texts or any(text in call for text in texts)]


def small(texts):
    times = {
        call: microseconds(*(loop_of(call, operands(np, 100, 10), is_read=True) for np in (numpy, lazyarr)))
        for call in calls(SMALL, texts)
    }
    speeds = {call: theirs / ours for call, (theirs, ours) in times.items()}
    print(f"{'up to 100 elements':44}{'NumPy µs':>10}{'lazyarr µs':>12}{'speed':>8}")
    for call in sorted(speeds, key=speeds.get):
        print(f"{call:44}{times[call][0]:10.2f}{times[call][1]:12.2f}{speeds[call]:8.2f}")
    mean, slow = statistics.geometric_mean(speeds.values()), sum(speed < 0.8 for speed in speeds.values())
    print(f"{len(speeds)} calls: {mean:.2f} times NumPy's speed by geometric mean, and {slow} under 0.8\n")


def recorded(texts):
    names = operands(lazyarr, 100_000, 250)
    times = {call: microseconds(loop_of(call, names, is_read=False))[0] for call in calls(RECORDED, texts)}
    print(f"{'recording, on 100,000 elements':44}{'µs':>10}")
    for call in sorted(times, key=times.get, reverse=True):
        print(f"{call:44}{times[call]:10.2f}")
    print(f"{len(times)} calls: {statistics.geometric_mean(times.values()):.2f} µs by geometric mean")


if __name__ == "__main__":
    parts = [part for part in (small, recorded) if part.__name__ in sys.argv] or (small, recorded)
    for part in parts:
        part([text for text in sys.argv[1:] if text not in ("small", "recorded")])
