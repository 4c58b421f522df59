"""Whole programs on the array sizes that people really use.

    python everyday.py                 all of them
    python everyday.py wave kalman     a part

Each program runs in a new process with an empty kernel cache, on NumPy and on
lazyarr by turns. `first` is lazyarr's first call, compiling included; `warm` is
the best of three later ones. Both are speed-ups over NumPy's best. Programs
make their own data, seeded, as scripts do. A result that differs from NumPy's
is an error, not a time. Nothing here is arranged to suit a compiler.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy

PROGRAMS = {}


def program(group):
    def register(function):
        PROGRAMS[function.__name__] = (group, function)
        return function

    return register


# Elements: Python loops over single numbers.


@program("elements")
def edit_distance(np):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 4, 350), rng.integers(0, 4, 350)
    cost = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    cost[:, 0], cost[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost[i, j] = min(cost[i - 1, j] + 1, cost[i, j - 1] + 1, cost[i - 1, j - 1] + int(a[i - 1] != b[j - 1]))
    return cost


@program("elements")
def tridiagonal(np):
    n = 100_000
    lower, upper, middle = np.full(n, -1.0), np.full(n, -1.0), np.linspace(3, 4, n)
    x = np.sin(np.linspace(0, 9, n))
    for i in range(1, n):
        factor = lower[i] / middle[i - 1]
        middle[i] -= factor * upper[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= middle[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / middle[i]
    return x


@program("elements")
def ising(np):
    np.random.seed(1)
    n = 32
    spins = np.random.choice([-1, 1], size=(n, n))
    for _ in range(20_000):
        i, j = np.random.randint(0, n), np.random.randint(0, n)
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        if np.random.rand() < np.exp(-0.8 * spins[i, j] * around):
            spins[i, j] *= -1
    return spins


# Rows: loops over arrays of a few to a few thousand elements.


@program("rows")
def pendulum(np):
    def slope(t, y):
        return np.array([y[1], -0.3 * y[1] - np.sin(y[0]) + 0.2 * np.cos(t)])

    path, h = np.zeros((8000, 2)), 0.01
    path[0] = [1.0, 0.0]
    for i in range(len(path) - 1):
        t, y = i * h, path[i]
        k1 = slope(t, y)
        k2 = slope(t + h / 2, y + h / 2 * k1)
        k3 = slope(t + h / 2, y + h / 2 * k2)
        k4 = slope(t + h, y + h * k3)
        path[i + 1] = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


@program("rows")
def kalman(np):
    rng = np.random.default_rng(2)
    move, see = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    state, spread, track = np.zeros(4), np.eye(4), []
    for step in range(4000):
        seen = 0.01 * step + rng.normal(size=2)
        state, spread = move @ state, move @ spread @ move.T + 0.01 * np.eye(4)
        gain = spread @ see.T @ np.linalg.inv(see @ spread @ see.T + np.eye(2))
        state, spread = state + gain @ (seen - see @ state), spread - gain @ see @ spread
        track.append(state)
    return np.array(track)


@program("rows")
def elimination(np):
    n = 260
    m = np.random.default_rng(3).random((n, n + 1))
    for k in range(n):
        pivot = k + np.argmax(np.abs(m[k:, k]))
        m[[k, pivot]] = m[[pivot, k]]
        for i in range(k + 1, n):
            m[i, k:] -= m[i, k] / m[k, k] * m[k, k:]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (m[i, n] - np.dot(m[i, i + 1 : n], x[i + 1 :])) / m[i, i]
    return x


@program("rows")
def viterbi(np):
    rng = np.random.default_rng(4)
    move, emit = np.log(rng.random((40, 40))), np.log(rng.random((40, 12)))
    seen = rng.integers(0, 12, 8000)
    best, back = emit[:, seen[0]], np.zeros((len(seen), 40), dtype=int)
    for t in range(1, len(seen)):
        scores = best[:, None] + move
        back[t] = scores.argmax(axis=0)
        best = scores.max(axis=0) + emit[:, seen[t]]
    return back


@program("rows")
def knapsack(np):
    rng = np.random.default_rng(5)
    best = np.zeros(3000)
    for weight, worth in zip(rng.integers(1, 400, 20_000), rng.random(20_000), strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + worth)
    return best


@program("rows")
def minibatches(np):
    rng = np.random.default_rng(6)
    x = rng.standard_normal((5000, 30))
    y = (x @ rng.standard_normal(30) > 0).astype(float)
    w = np.zeros(30)
    for _ in range(40):
        order = rng.permutation(len(x))
        for start in range(0, len(x), 32):
            rows = order[start : start + 32]
            guess = 1 / (1 + np.exp(-x[rows] @ w))
            w -= 0.05 * (x[rows].T @ (guess - y[rows]) / len(rows) + 1e-3 * w)
    return w


# Grids: time steps and iterations over ten thousand to a few hundred thousand elements.


@program("grids")
def wave(np):
    x = np.linspace(-1, 1, 128)
    u = np.exp(-40 * (x[:, None] ** 2 + x**2))
    old = u.copy()
    for step in range(2500):
        new = np.zeros_like(u)
        bend = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + 0.2 * bend
        new[0, :], new[-1, :] = new[1, :], new[-2, :]
        new[40, 40] += 0.01 * np.sin(0.1 * step)
        old, u = u, new
    return u


@program("grids")
def reaction(np):
    def spread(z):
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    u, v = np.ones((200, 200)), np.zeros((200, 200))
    v[90:110, 80:120] = 0.25
    for _ in range(700):
        growth = u * v * v
        u += 0.16 * spread(u) - growth + 0.035 * (1 - u)
        v += 0.08 * spread(v) + growth - 0.095 * v
    return v


@program("grids")
def dam_break(np):
    depth, flow = np.where(np.arange(10_000) < 5000, 2.0, 1.0), np.zeros(10_000)
    t = 0.0
    while t < 250:
        speed = np.abs(flow / depth) + np.sqrt(9.81 * depth)
        dt = 0.5 / speed.max()
        fastest = np.maximum(speed[1:], speed[:-1])
        push = flow**2 / depth + 0.5 * 9.81 * depth**2
        mass = 0.5 * (flow[1:] + flow[:-1]) - 0.5 * fastest * np.diff(depth)
        momentum = 0.5 * (push[1:] + push[:-1]) - 0.5 * fastest * np.diff(flow)
        depth[1:-1] -= dt * np.diff(mass)
        flow[1:-1] -= dt * np.diff(momentum)
        t += dt
    return depth


@program("grids")
def life(np):
    board = (np.random.default_rng(7).random((400, 400)) < 0.3).astype(np.uint8)
    for _ in range(600):
        padded = np.pad(board, 1, mode="wrap")
        near = sum(padded[i : i + 400, j : j + 400] for i in range(3) for j in range(3)) - board
        board[(near < 2) | (near > 3)] = 0
        board[near == 3] = 1
    return board


@program("grids")
def relaxation(np):
    potential = np.zeros((150, 150))
    potential[0, 40:110] = 1.0
    change = 1.0
    while change > 1.2e-4:
        before = potential.copy()
        potential[1:-1, 1:-1] = 0.25 * (before[2:, 1:-1] + before[:-2, 1:-1] + before[1:-1, 2:] + before[1:-1, :-2])
        potential[:, 0], potential[:, -1] = potential[:, 1], potential[:, -2]
        change = np.max(np.abs(potential - before))
    return potential


@program("grids")
def conjugate_gradients(np):
    def apply(p):
        out = 4.001 * p
        out[1:] -= p[:-1]
        out[:-1] -= p[1:]
        out[:, 1:] -= p[:, :-1]
        out[:, :-1] -= p[:, 1:]
        return out

    r = np.random.default_rng(8).random((256, 256))
    x, p, size = np.zeros_like(r), r.copy(), np.sum(r * r)
    while np.sqrt(size) > 1e-9:
        q = apply(p)
        alpha = size / np.sum(p * q)
        x += alpha * p
        r -= alpha * q
        size, last = np.sum(r * r), size
        p = r + size / last * p
    return x


@program("grids")
def molecules(np):
    side = np.arange(6) * 1.15
    place = np.stack(np.meshgrid(side, side, side), -1).reshape(-1, 3)
    speed, box, energy = 0.1 * np.random.default_rng(9).standard_normal(place.shape), 6.9, []
    for _ in range(120):
        apart = place[:, None, :] - place[None, :, :]
        apart -= box * np.round(apart / box)
        square = (apart**2).sum(-1)
        np.fill_diagonal(square, np.inf)
        sixth = 1 / square**3
        speed += 0.002 * ((24 * (2 * sixth**2 - sixth) / square)[:, :, None] * apart).sum(1)
        place = (place + 0.002 * speed) % box
        energy.append(0.5 * np.sum(speed**2))
    return np.array(energy)


@program("grids")
def reflections(np):
    r = np.random.default_rng(10).standard_normal((700, 350))
    for k in range(r.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
    return r


# Selections: masks, indices, draws and library calls between the arithmetic.


@program("selections")
def clusters(np):
    points = np.random.default_rng(11).standard_normal((40_000, 4))
    centres = points[:10].copy()
    for _ in range(12):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        for k in range(len(centres)):
            centres[k] = points[nearest == k].mean(0)
    return centres


@program("selections")
def photons(np):
    rng = np.random.default_rng(12)
    depth, weight, absorbed = np.zeros(500_000), np.ones(500_000), np.zeros(50)
    while len(depth) > 50:
        depth = depth - np.log(1 - rng.random(len(depth))) * rng.uniform(-0.8, 1, len(depth))
        inside = (depth > 0) & (depth < 10)
        depth, weight = depth[inside], weight[inside]
        absorbed += np.bincount((depth * 5).astype(int), 0.05 * weight, 50)
        weight *= 0.95
        if weight.size and weight.max() < 1e-3:
            break
    return absorbed


@program("selections")
def escape_time(np):
    c = np.linspace(-2, 0.6, 400) + 1j * np.linspace(-1.2, 1.2, 300)[:, None]
    z, steps = np.zeros_like(c), np.zeros(c.shape, dtype=int)
    for _ in range(80):
        alive = np.abs(z) < 2
        z[alive] = z[alive] ** 2 + c[alive]
        steps[alive] += 1
    return steps


@program("selections")
def spectral(np):
    x, k = np.linspace(0, 2 * np.pi, 16_384, endpoint=False), np.fft.rfftfreq(16_384, 1 / 16_384)
    modes = np.fft.rfft(np.sin(x))
    for _ in range(400):
        u = np.fft.irfft(modes)
        modes = (modes - 1e-4 * 0.5j * k * (k < 5000) * np.fft.rfft(u * u)) * np.exp(-1e-6 * k**2)
    return np.fft.irfft(modes)


@program("selections")
def network(np):
    np.random.seed(13)
    x, labels = np.random.randn(2000, 20), np.random.randint(0, 5, 2000)
    w1, w2 = 0.1 * np.random.randn(20, 64), 0.1 * np.random.randn(64, 5)
    losses = []
    for _ in range(100):
        hidden = np.tanh(x @ w1)
        scores = hidden @ w2
        chance = np.exp(scores - scores.max(1, keepdims=True))
        chance /= chance.sum(1, keepdims=True)
        losses.append(-np.log(chance[range(len(x)), labels]).mean())
        chance[range(len(x)), labels] -= 1
        back = (chance @ w2.T) * (1 - hidden**2)
        w2 -= 0.5 * hidden.T @ chance / len(x)
        w1 -= 0.5 * x.T @ back / len(x)
    return np.array(losses)


def timed(function, np):
    start = time.perf_counter()
    result = numpy.array(function(np))
    return time.perf_counter() - start, result


def measure(name):
    lazyarr, function = importlib.import_module("lazyarr"), PROGRAMS[name][1]
    float((lazyarr.ones(10**6, "float32") * 2).sum())  # the first evaluation is not timed
    first, got = timed(function, lazyarr)
    plain, warm = [], []
    for _ in range(3):
        seconds, want = timed(function, numpy)
        plain.append(seconds)
        warm.append(timed(function, lazyarr)[0])
    same = got.shape == want.shape and got.dtype == want.dtype
    same = same and numpy.linalg.norm(got.astype(float) - want) <= 1e-7 * numpy.linalg.norm(want)
    return {"numpy": min(plain), "first": min(plain) / first, "warm": min(plain) / min(warm), "same": bool(same)}


def measure_apart(name):
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, __file__, "--one", name], os.environ | {"LAZYARR_CACHE_DIR": cache}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name}: {(done.stderr.strip().splitlines() or [done.returncode])[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def main(names):
    table = {}
    for name in names or PROGRAMS:
        row = table[name] = measure_apart(name)
        verdict = "" if row["same"] else "  DIFFERS FROM NUMPY"
        ratios = f"warm {row['warm']:5.2f}x   first {row['first']:5.2f}x"
        print(f"{name:20} NumPy {row['numpy']:.3f} s   {ratios}{verdict}", flush=True)
    groups = {}
    for name, row in table.items():
        groups.setdefault(PROGRAMS[name][0], []).append(row["warm"])
    means = ", ".join(f"{group} {statistics.geometric_mean(ratios):.2f}x" for group, ratios in groups.items())
    warm, first = ([row[column] for row in table.values()] for column in ("warm", "first"))
    same = sum(row["same"] for row in table.values())
    print(
        f"{same}/{len(table)} same; {means}; all {statistics.geometric_mean(warm):.2f}x, "
        f"worst {min(warm):.2f}x, first {statistics.geometric_mean(first):.2f}x"
    )
    sys.exit(same < len(table))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2])))
    else:
        main(sys.argv[1:])
