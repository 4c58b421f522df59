"""Whole programs, written as their authors would for NumPy. `test_numpy_programs.py` changes only the import."""

import numpy as np


def game_of_life(n=70, steps=10):
    board = (np.random.default_rng(0).random((n, n)) < 0.3).astype(np.uint8)
    for _ in range(steps):
        neighbours = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board, np.count_nonzero(board), np.argwhere(board)


def lu_with_pivoting(n=12):
    np.random.seed(1)
    a = np.random.randn(n, n)
    original, order = a.copy(), np.arange(n)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            order[k], order[pivot] = order[pivot], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    assert np.allclose((np.tril(a, -1) + np.eye(n)) @ np.triu(a), original[order])
    return a, order


def conjugate_gradients(n=80):
    a = np.diag(np.full(n, 4.0)) - np.eye(n, k=1) - np.eye(n, k=-1)
    b = np.sin(np.linspace(0, np.pi, n))
    x = np.zeros_like(b)
    residual, direction, steps = b.copy(), b.copy(), 0
    while np.linalg.norm(residual) > 1e-9:
        square = residual.dot(residual)
        step = square / (direction @ a @ direction)
        x += step * direction
        residual -= step * (a @ direction)
        direction = residual + residual.dot(residual) / square * direction
        steps += 1
    return x, steps, np.linalg.solve(a, b)


def spectrogram():
    time = np.arange(4096) / 1000
    signal = np.sin(2 * np.pi * (50 + 30 * time) * time)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, 64, "reflect"), 128)[::32]
    spectrum = np.fft.rfft(frames * np.hanning(128))
    power = np.abs(spectrum) ** 2
    return np.fft.rfftfreq(128, 1e-3)[power.argmax(axis=1)], power.sum(0), np.fft.irfft(spectrum * 1j)


def heat_by_fourier(n=64):
    x = np.linspace(0, 2 * np.pi, n, endpoint=False)
    xx, yy = np.meshgrid(x, x)
    k = np.fft.fftfreq(n, 1 / n)
    modes = np.fft.fft2(np.exp(-((xx - 3) ** 2) - (yy - 3) ** 2))
    modes *= np.exp(-0.1 * (k[:, None] ** 2 + k**2))
    return np.real(np.fft.ifft2(modes))


def equalise_and_find_edges():
    y, x = np.mgrid[:90, :80]
    image = (100 + 60 * np.cos(np.hypot(x - 40, y - 45) / 5)).astype(np.uint8)
    counts, _ = np.histogram(image, bins=256, range=(0, 256))
    table = np.round(counts.cumsum() * 255 / image.size).astype(np.uint8)
    flat = np.pad(table[image].astype(float), 1, mode="edge")
    sobel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    edges = np.einsum("ijkl,kl->ij", np.lib.stride_tricks.sliding_window_view(flat, (3, 3)), sobel)
    edges[np.abs(edges) < np.percentile(np.abs(edges), 70)] = 0
    return edges


def principal_components(n=120):
    rng = np.random.default_rng(2)
    data = rng.normal(size=(n, 5)) @ np.triu(np.ones((5, 5)))
    data -= data.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(data.T))
    scores = data @ axes[:, np.argsort(variances)[::-1][:2]]
    totals = np.zeros(4)
    np.add.at(totals, (scores * scores[0] > 0) @ [1, 2], 1)
    try:
        np.linalg.cholesky(data.T @ data - n * np.eye(5))
    except np.linalg.LinAlgError:
        totals = -totals
    return variances, np.abs(scores), totals, np.linalg.svd(data, compute_uv=False)


def newton_fractal(n=80):
    z = np.add.outer(np.linspace(-1, 1.1, n) * 1j, np.linspace(-1, 1.1, n))
    for _ in range(30):
        moving = np.abs(z**3 - 1) > 1e-12
        z[moving] -= (z[moving] ** 3 - 1) / (3 * z[moving] ** 2)
    basin = np.vectorize(lambda angle: 0 if abs(angle) < 1 else 1 if angle > 0 else 2)(np.angle(z))
    return np.bincount(basin.ravel()), z[::9, ::9].round(3) + 0


def k_means(k=4):
    rng = np.random.RandomState(3)
    points = np.vstack([rng.randn(200, 2) + 4 * rng.randn(2) for _ in range(k)])
    rng.shuffle(points)
    centres = points[:k].copy()
    for _ in range(20):
        labels = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
        moved = np.array([points[labels == j].mean(0) for j in range(k)])
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres, np.bincount(labels)


def survey_statistics():
    rng = np.random.default_rng(4)
    table = rng.multivariate_normal([1, 2, 3], np.eye(3) + 0.5, 500)
    table[rng.random(table.shape) < 0.05] = np.nan
    groups = np.array(["north", "south"])[rng.integers(0, 2, 500)]
    filled = np.where(np.isnan(table), np.nanmean(table, axis=0), table)
    means = [float(np.nanmean(table[groups == name, 0])) for name in np.unique(groups)]
    resampled = filled[rng.integers(0, 500, (50, 500)), 0].mean(1)
    fit = np.polyfit(filled[:, 0], filled[:, 1], 1)
    return means, np.cov(filled, rowvar=False), np.quantile(resampled, [0.1, 0.9]), fit, f"{np.nanstd(table):.4f}"


def small_network(steps=15):
    rng = np.random.default_rng(5)
    x = rng.standard_normal((300, 8), dtype=np.float32)
    labels = (x[:, 0] * x[:, 1] > 0).astype(int)
    layers = [{"w": rng.normal(0, 0.5, shape), "b": np.zeros(shape[1])} for shape in ((8, 16), (16, 2))]
    losses = []
    for _ in range(steps):
        hidden = np.maximum(0, x @ layers[0]["w"] + layers[0]["b"])
        scores = hidden.dot(layers[1]["w"]) + layers[1]["b"]
        error = np.exp(scores - np.max(scores, axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        losses.append(-np.log(error[np.arange(len(x)), labels]).mean())
        error[range(len(x)), labels] -= 1
        back = error @ layers[1]["w"].T
        back[hidden <= 0] = 0
        for layer, given, slope in zip(layers, (x, hidden), (back, error), strict=True):
            layer["w"] -= given.T @ slope / len(x)
            layer["b"] -= slope.mean(0)
    return np.array(losses), layers[0]["w"]


def edit_distance(a="intention", b="execution"):
    cost = np.ndarray((len(a) + 1, len(b) + 1), dtype=int)
    cost[:, 0], cost[0] = range(len(a) + 1), range(len(b) + 1)
    for i, j in np.ndindex(len(a), len(b)):
        cost[i + 1, j + 1] = min(cost[i, j + 1] + 1, cost[i + 1, j] + 1, cost[i, j] + (a[i] != b[j]))
    assert isinstance(cost, np.ndarray)
    return cost, "x" * cost[-1, -1], [0] * cost[1, 1], {int(v) for v in cost.flat} == set(range(10))
