"""Unchanged scripts under `lazyarr script`, beside plain Python: what the boundary costs, and what it gains.

Each time is that of a whole process, start-up included: the best of three, taken by turns, with kernels in the cache.
The programs, which include those of `everyday.py`, are repeated until they take about two seconds.
"""

import ast
import inspect
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import everyday
import numpy as np

SECONDS = 2


def orbits():
    bodies = [[math.cos(k), math.sin(k), 0.0, 0.0] for k in range(30)]
    for _ in range(6000):
        for a in bodies:
            for b in bodies:
                dx, dy = b[0] - a[0], b[1] - a[1]
                pull = 1e-6 / (dx * dx + dy * dy + 0.1) ** 1.5
                a[2], a[3] = a[2] + dx * pull, a[3] + dy * pull
            a[0], a[1] = a[0] + a[2], a[1] + a[3]
    return np.array(bodies) * 2 + 1


def words():
    counts = {}
    for number in range(3_000_000):
        word = "ab"[number % 2] * (number % 7 + 1) + str(number * number % 1009)
        counts[word] = counts.get(word, 0) + 1
    return np.sort(list(counts.values()))


def frames():
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"key": rng.integers(0, 500, 200_000), "a": rng.random(200_000)})
    for _ in range(20):
        table["b"] = table["a"] * 2 + table.groupby("key")["a"].transform("mean")
        table["name"] = table["key"].astype(str) + "x"
        totals = table.sort_values("b").groupby("name")["b"].sum()
    return totals.to_numpy()


def integration():
    from scipy.integrate import solve_ivp

    def slope(t, y):
        return np.array([y[1], -0.3 * y[1] - np.sin(y[0]) + 0.2 * np.cos(t)]) - 0.01 * y

    return solve_ivp(slope, (0, 2500), [1.0, 0.0], rtol=1e-9, atol=1e-9).y[:, -1]


def fits():
    from scipy.optimize import curve_fit

    def peak(x, height, middle, width):
        return height * np.exp(-((x - middle) ** 2) / (2 * width**2))

    rng, x = np.random.default_rng(0), np.linspace(-3, 3, 200)
    return np.mean([curve_fit(peak, x, peak(x, 2, 0.5, 1) + rng.normal(0, 0.1, 200))[0] for _ in range(4000)], 0)


def forest():
    from sklearn.ensemble import RandomForestRegressor

    x = np.random.default_rng(0).random((4000, 12))
    y = np.sin(x[:, 0] * 6) + x[:, 1] ** 2
    return RandomForestRegressor(40, random_state=0).fit((x - x.mean(0)) / x.std(0), y).feature_importances_


def figures():
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    x = np.linspace(0, 9, 500)
    for k in range(12):
        canvas = FigureCanvasAgg(figure := Figure())
        for axes in figure.subplots(2, 2).flat:
            axes.plot(x, np.sin(k * x) * np.exp(-x / 4))
        canvas.draw()
    return np.asarray(canvas.buffer_rgba()).sum(0)


def prices():
    def payoff(spot, strike, years, rate=0.02, spread=0.3):
        drift = (np.log(spot / strike) + (rate + spread**2 / 2) * years) / (spread * np.sqrt(years))
        chance = 1 / (1 + np.exp(-1.7 * drift))
        return spot * chance - strike * np.exp(-rate * years) * chance

    spot, strike, years = np.random.default_rng(0).uniform(1, 2, (3, 4_000_000))
    return [payoff(spot, strike, years, rate).mean() for rate in np.linspace(0, 0.1, 20)]


def heat():
    u = np.random.default_rng(0).random((1500, 1500))
    for _ in range(100):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def distances():
    points, centres = np.random.default_rng(0).random((100_000, 8)), np.random.default_rng(1).random((32, 8))
    for _ in range(10):
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        centres = np.array([points[nearest == k].mean(0) for k in range(len(centres))])
    return centres


def nothing():
    return np.zeros(1)


GROUPS = {
    "start-up": [nothing],
    "libraries and plain Python": [orbits, words, frames, integration, fits, forest, figures],
    "large arrays": [prices, heat, distances],
}
OWN = {function.__name__: (group, function) for group, functions in GROUPS.items() for function in functions}


def source_of(function, repeats):
    definition = ast.parse(inspect.getsource(function)).body[0]
    definition.decorator_list, definition.args.args = [], []
    calls = f"for _ in range({repeats}):\n    result = {function.__name__}()\nnp.save('result.npy', result)"
    return f"import math\nimport numpy as np\n{ast.unparse(definition)}\n{calls}"


def timed(folder, *command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *command, "job.py"], cwd=folder, check=True)
    return time.perf_counter() - start, np.load(Path(folder, "result.npy")).astype(float)


def measure(function):
    start = time.perf_counter()
    function(*[np] * function.__code__.co_argcount)
    repeats = 1 if function is nothing else math.ceil(SECONDS / (time.perf_counter() - start))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(source_of(function, repeats))
        rounds = [(timed(folder), timed(folder, "-m", "lazyarr", "script")) for _ in range(3)]
    (plain, want), (ours, got) = (min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True))
    if np.linalg.norm(got - want) > 1e-7 * np.linalg.norm(want):
        sys.exit(f"{function.__name__}: the result differs from NumPy's")
    print(f"{function.__name__:20} Python {plain:5.2f} s   script {ours:5.2f} s   {plain / ours:5.2f}x", flush=True)
    return plain / ours


def main(names):
    groups = {}
    for name, (group, function) in (OWN | everyday.PROGRAMS).items():
        if not names or name in names:
            groups.setdefault(group, []).append(measure(function))
    for group, ratios in groups.items():
        print(f"{group}: {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
