"""Time a tropical product, a Monte Carlo sum, three gradients and the training of a small network beside their peers.

python beyond_numpy.py [name ...]

Engines take turns, and each figure is a median. Memory is the peak that `tracemalloc` sees, from an empty pool. Each
result is checked against the first peer's.
"""

import statistics
import sys
import time
import tracemalloc
from functools import partial

import numpy as np

import lazyarr as la

ROUNDS = 9
SHAPE = 4096, 2048
STEPS = 1000  # of training, so that milliseconds read as microseconds a step


def evaluated(*arrays):
    la.eval(arrays)
    return arrays


def tropical(dtype):
    a, b = np.random.default_rng(0).random((2, 1000, 1000)).astype(dtype)
    x, y = la.array(a), la.array(b)
    return {
        "numpy": lambda: [np.stack([(row[:, None] + b).max(0) for row in a])],
        "lazyarr": lambda: evaluated(la.tropical("ik;kj=>ij", x, y)),
    }


def monte_carlo():
    def quarter_circle(xp):
        u = (la.random.threefry if xp is la else np.random.default_rng)(0).random(10**8)
        return [float(xp.sqrt(1 - u * u).sum())]

    return {"numpy": partial(quarter_circle, np), "lazyarr": partial(quarter_circle, la)}


def cross_entropy(xp, nn, x, labels):
    return -nn.log_softmax(x, -1)[xp.arange(len(x)), labels].mean()


def layer_norm(xp, nn, x, gain, bias, weights):
    if xp.__name__ == "torch":
        return (nn.layer_norm(x, x.shape[-1:], gain, bias) * weights).sum()
    centred = x - x.mean(-1, keepdims=True)
    return ((centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias) * weights).sum()


def gelu(xp, nn, x):
    return nn.gelu(x, **{"approximate": False} if xp.__name__ == "jax.numpy" else {}).sum()


def gradients(loss, count, *inputs):
    """Of the first `count` inputs, with the value."""
    import jax
    import torch

    numbers = tuple(range(count))
    jitted, on_jax = jax.jit(jax.value_and_grad(partial(loss, jax.numpy, jax.nn), numbers)), jax.device_put(inputs)
    tensors = [torch.tensor(x, requires_grad=number < count) for number, x in enumerate(inputs)]
    lazy, arrays = la.value_and_grad(partial(loss, la, la.nn), numbers), list(map(la.array, inputs))

    def on_torch():
        value = loss(torch, torch.nn.functional, *tensors)
        return value.detach(), *torch.autograd.grad(value, tensors[:count])

    def flat(pair):
        return pair[0], *pair[1]

    return {
        "torch": on_torch,
        "jax": lambda: flat(jax.block_until_ready(jitted(*on_jax))),
        "lazyarr": lambda: evaluated(*flat(lazy(*arrays))),
    }


def perceptron(xp, nn, weights, x, labels):
    w1, b1, w2, b2, w3, b3 = weights
    return cross_entropy(xp, nn, nn.relu(nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3, labels)


def training(batch, width=64, classes=10, rate=0.01):
    """Gradient descent on a perceptron of three layers. The loss is read at each step, as for a log."""
    import torch

    shapes = [(width, width), width, (width, width), width, (width, classes), classes]
    start = [normal(seed, shape) / 8 for seed, shape in enumerate(shapes)]
    batches = [(normal(10 + k, (batch, width)), np.random.default_rng(k).integers(0, classes, batch)) for k in range(8)]

    def on_torch():
        weights = [torch.tensor(each, requires_grad=True) for each in start]
        data = [tuple(map(torch.tensor, pair)) for pair in batches]
        for step in range(STEPS):
            loss = perceptron(torch, torch.nn.functional, weights, *data[step % len(data)])
            slopes = torch.autograd.grad(loss, weights)
            with torch.no_grad():
                for weight, slope in zip(weights, slopes, strict=True):
                    weight -= rate * slope
            logged = loss.item()
        return [logged]

    def on_lazyarr():
        weights, data = list(map(la.array, start)), [tuple(map(la.array, pair)) for pair in batches]
        loss_and_slopes = la.value_and_grad(partial(perceptron, la, la.nn))
        for step in range(STEPS):
            loss, slopes = loss_and_slopes(weights, *data[step % len(data)])
            weights = [weight - rate * slope for weight, slope in zip(weights, slopes, strict=True)]
            la.eval(loss, weights)
            logged = loss.item()
        return [logged]

    return {"torch": on_torch, "lazyarr": on_lazyarr}


def normal(seed, shape=SHAPE):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


WORKLOADS = {
    "tropical_float64": partial(tropical, np.float64),
    "tropical_float32": partial(tropical, np.float32),
    "monte_carlo": monte_carlo,
    "cross_entropy": lambda: gradients(cross_entropy, 1, normal(0), np.arange(SHAPE[0]) * 7 % SHAPE[1]),
    "layer_norm": lambda: gradients(layer_norm, 3, normal(0), normal(1, SHAPE[1]), normal(2, SHAPE[1]), normal(3)),
    "gelu": lambda: gradients(gelu, 1, normal(0)),
    "training_32": partial(training, 32),
    "training_256": partial(training, 256),
}


def measure(name):
    calls = WORKLOADS[name]()
    wanted, *others = ([np.asarray(x) for x in call()] for call in calls.values())
    for results in others:
        for got, want in zip(results, wanted, strict=True):
            assert np.linalg.norm(np.ravel(got - want)) <= 1e-3 * np.linalg.norm(np.ravel(want)), name
    times = {engine: [] for engine in calls}
    for _ in range(ROUNDS):
        for engine, call in calls.items():
            time.sleep(0.05)  # so that the last engine's threads have stopped spinning
            start = time.perf_counter()
            call()
            times[engine].append(time.perf_counter() - start)
    la.devices.empty_pool()
    tracemalloc.start()
    calls["lazyarr"]()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    *peers, (_, mine) = ((engine, statistics.median(each) * 1e3) for engine, each in times.items())
    ratios = ", ".join(f"{theirs / mine:.1f}x {engine} ({theirs:.0f} ms)" for engine, theirs in peers)
    print(f"{name:17} {mine:6.1f} ms, {peak:5.1f} MiB: {ratios}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        measure(name)
