"""Convolution and pooling, against plain loops over the taps."""

import itertools
import os
from types import SimpleNamespace

import numpy as np
import pytest
from support import counting, sample

import lazyarr as la
from lazyarr import nn

ALGORITHMS = ["auto", "direct", "im2col", "mec"]
DTYPES = ["float32", "float64", "complex64", "complex128"]
CASES = {"compiled": 60, "reference": 60, "default": 30, "opencl": 6, "gpu-shape": 3, "plug-in": 10}


def pairs_of(padding, sizes, taps, stride, dilation):
    if padding == "valid":
        return [(0, 0)] * len(sizes)
    if padding != "same":
        return padding
    axes = zip(sizes, taps, stride, dilation, strict=True)
    totals = [max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
    return [(total // 2, total - total // 2) for total in totals]


def each_tap(x, taps, stride, padding, dilation, fill=0):
    """Each tap, with what it reads for every output."""
    pairs = pairs_of(padding, x.shape[1:-1], taps, stride, dilation)
    x = np.pad(x, [(0, 0), *pairs, (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        axes = zip(tap, taps, x.shape[1:-1], stride, dilation, strict=True)
        yield tap, x[:, *(slice(k * d, n - (count - 1 - k) * d, s) for k, count, n, s, d in axes)]


def looped(x, w, stride, padding, dilation, groups):
    y = 0
    for tap, seen in each_tap(x, w.shape[:-2], stride, padding, dilation):
        y = y + np.concatenate([a @ b for a, b in zip(np.split(seen, groups, -1), np.split(w[tap], groups, -1))], -1)  # noqa: B905
    return y


def drawn(seed):
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3

    def per_axis(*choices):
        return tuple(map(int, rng.choice(choices, rank)))

    taps, stride, dilation = per_axis(1, 2, 3, 3, 4), per_axis(1, 1, 1, 2, 3, 5), per_axis(1, 1, 1, 2, 3)
    room = rng.integers(0, [40, 12, 5][rank - 1], rank)
    sizes = [(k - 1) * d + 1 + int(more) for k, d, more in zip(taps, dilation, room, strict=True)]
    padding = ["same", "valid", list(zip(per_axis(0, 1, 4), per_axis(0, 1, 2), strict=True))][rng.integers(3)]
    groups = int(rng.choice([1, 1, 1, 2, 3, 9]))
    channels, filters = map(int, rng.choice([1, 1, 2, 3, 5, 8, 19, 37][: 8 if groups < 9 else 5], 2))
    return SimpleNamespace(
        x=(int(rng.choice([0, 1, 1, 2, 2, 3, 3])), *sizes, groups * channels),
        w=(*taps, channels, groups * filters),
        dtype=str(rng.choice(DTYPES)),
        options={"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
        rng=rng,
    )


def strided(data, rng):
    """The same values, as they are, or reversed, spaced or transposed in memory."""
    match rng.integers(5):
        case 0:
            return la.flip(la.asarray(np.flip(data).copy()))
        case 1:
            return la.asarray(np.repeat(data, 2, -1))[..., 1::2]
        case 2:
            return la.asarray(data.T.copy()).T
    return la.asarray(data)


def check_forms(x, w, options, algorithm, rng):
    """The data are small whole numbers, so every sum is exact. A random `dy` tells any two linear maps apart."""
    y = looped(x, w, **options)
    dy, other_x, other_w = (sample(each.shape, x.dtype, seed) for seed, each in enumerate((y, x, w), 2))
    got = nn.conv(strided(x, rng), strided(w, rng), **options, algorithm=algorithm)
    dx = nn.conv_backward_input(strided(dy, rng), strided(w, rng), x.shape, **options, algorithm=algorithm)
    dw = nn.conv_backward_kernel(strided(x, rng), strided(dy, rng), w.shape, **options, algorithm=algorithm)
    assert (got.dtype, dx.dtype, dw.dtype, dx.shape, dw.shape) == (x.dtype,) * 3 + (x.shape, w.shape)
    np.testing.assert_array_equal(got.numpy(), y, strict=True)

    def inner(a, b):
        return (np.asarray(a, complex) * b).sum()

    assert inner(y, dy) == inner(dx, x) == inner(dw, w)
    assert inner(looped(other_x, w, **options), dy) == inner(dx, other_x)
    assert inner(looped(x, other_w, **options), dy) == inner(dw, other_w)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_random_convolutions_and_their_transposes(any_mode, algorithm):
    count = int(os.environ.get("CONVOLUTIONS", CASES[any_mode]))
    first = 1000 * ALGORITHMS.index(algorithm)
    with counting() as moved:
        for seed in range(first, first + count):
            case = drawn(seed)
            print(seed, case)
            x, w = sample(case.x, case.dtype), sample(case.w, case.dtype, 1)
            check_forms(x, w, case.options, algorithm, case.rng)
    if any_mode in ("compiled", "opencl", "gpu-shape"):
        assert moved.kernels_launched >= count and not moved.host_steps
