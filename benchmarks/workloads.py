"""The yardstick: ordinary NumPy programs, each written once for every engine.

A workload takes the array namespace `xp` and its inputs. Nothing here is
arranged to suit a compiler: this is how people write NumPy.
"""

import numpy as np

WORKLOADS = {}


def workload(make_inputs):
    def register(function):
        WORKLOADS[function.__name__] = (function, make_inputs)
        return function

    return register


def uniform(rng, shape, low=0.0, high=1.0, dtype="float64"):
    return rng.uniform(low, high, shape).astype(dtype)


def normal(rng, shape, scale=1.0, dtype="float32"):
    return (scale * rng.standard_normal(shape)).astype(dtype)


def assign(array, index, value):
    """`array[index] = value`, in the spelling that JAX needs too."""
    if type(array).__module__.startswith("jax"):
        return array.at[index].set(value)
    array[index] = value
    return array


@workload(lambda r: [uniform(r, 8_000_000, 1, 2) for _ in range(4)])
def arithmetic(xp, a, b, c, d):
    return 2.0 * a + 3.0 * b * c - (a - d) / (c + 1.0)


@workload(lambda r: [uniform(r, 2_000_000, *span) for span in ((10, 50), (10, 50), (1, 2))])
def black_scholes(xp, spot, strike, years):
    def cdf(x):
        k = 1.0 / (1.0 + 0.2316419 * xp.abs(x))
        series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = 0.3989422804014327 * xp.exp(-0.5 * x * x) * series
        return xp.where(x > 0, 1.0 - tail, tail)

    rate, volatility = 0.02, 0.3
    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * xp.exp(-rate * years)
    call = spot * cdf(d1) - discounted * cdf(d1 - spread)
    return call, call - spot + discounted


@workload(lambda r: [uniform(r, 2_000_000, -1.5, 1.5) for _ in range(4)])
def haversine(xp, lat1, lon1, lat2, lon2):
    h = xp.sin((lat2 - lat1) / 2) ** 2 + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * xp.arcsin(xp.sqrt(h))


@workload(lambda r: [normal(r, (4096, 2048)), normal(r, 2048)])
def bias_gelu(xp, x, bias):
    y = x + bias
    return 0.5 * y * (1.0 + xp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


@workload(lambda r: [normal(r, (4096, 2048))])
def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


@workload(lambda r: [normal(r, (8192, 1024)), normal(r, 1024), normal(r, 1024)])
def layer_norm(xp, x, gain, bias):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * gain + bias


@workload(lambda r: [uniform(r, (400_000, 20), 0, 100)])
def standardize(xp, table):
    return xp.clip((table - xp.mean(table, axis=0)) / xp.std(table, axis=0), -1.5, 1.5)


@workload(
    lambda r: [
        r.integers(0, 2500, 8_000_000, dtype="int32"),
        uniform(r, 8_000_000, 0, 0.1),
        uniform(r, 8_000_000, 1, 50),
        uniform(r, 8_000_000, 900, 90_000),
    ]
)
def filtered_sum(xp, day, discount, quantity, price):
    keep = (day >= 730) & (day < 1095) & (discount >= 0.05) & (discount <= 0.07) & (quantity < 24)
    return xp.sum(xp.where(keep, price * discount, 0.0))


@workload(lambda r: [uniform(r, (1500, 1500))])
def heat_2d(xp, start):
    u = start * 1.0
    inner = (slice(1, -1), slice(1, -1))
    for _ in range(20):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[inner]
        u = assign(u, inner, u[inner] + 0.2 * laplacian)
    return u


@workload(lambda r: [uniform(r, (2000, 2000, 3), dtype="float32")])
def harris(xp, rgb):
    def box(a):
        rows = a[:-2] + a[1:-1] + a[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    dx = (grey[1:-1, 2:] - grey[1:-1, :-2]) / 2
    dy = (grey[2:, 1:-1] - grey[:-2, 1:-1]) / 2
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload(lambda r: [normal(r, (2500, 3), dtype="float64"), uniform(r, 2500)])
def nbody(xp, position, mass):
    delta = position[None, :, :] - position[:, None, :]
    square = xp.sum(delta**2, axis=-1) + 0.01
    return xp.sum(delta * (mass / (square * xp.sqrt(square)))[:, :, None], axis=1)


@workload(lambda r: [normal(r, (50_000, 16), dtype="float64"), normal(r, (32, 16), dtype="float64")])
def nearest_centre(xp, points, centres):
    return xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)


@workload(lambda r: [np.linspace(-2, 0.6, 1000)[None, :], np.linspace(-1.2, 1.2, 1000)[:, None]])
def mandelbrot(xp, re, im):
    x = y = steps = 0.0 * (re + im)
    for _ in range(20):
        inside = x * x + y * y < 4.0
        x, y = xp.where(inside, x * x - y * y + re, x), xp.where(inside, 2.0 * x * y + im, y)
        steps = steps + inside
    return steps


@workload(lambda r: [normal(r, (200_000, 50)), uniform(r, 200_000, dtype="float32"), normal(r, 50, 0.1)])
def logistic_step(xp, features, labels, weights):
    error = 1.0 / (1.0 + xp.exp(-(features @ weights))) - labels
    return weights - 0.1 * (features.T @ error) / 200_000


@workload(
    lambda r: [
        normal(r, (2048, 512)),
        normal(r, (512, 1024), 0.04),
        normal(r, 1024),
        normal(r, (1024, 256), 0.04),
    ]
)
def mlp(xp, x, w1, b1, w2):
    return xp.tanh(xp.maximum(x @ w1 + b1, 0.0) @ w2)


@workload(lambda r: [normal(r, (8, 1024, 64)) for _ in range(3)])
def attention(xp, q, k, v):
    return softmax(xp, q @ xp.swapaxes(k, -1, -2) / 8.0) @ v


WITH_PRODUCTS = {"logistic_step", "mlp", "attention"}

# The workloads that numexpr can say in one expression, over the same arguments.
NUMEXPR = {
    "arithmetic": "2.0*a + 3.0*b*c - (a - d)/(c + 1.0)",
    "haversine": "2*6371.0*arcsin(sqrt(sin((c - a)/2)**2 + cos(a)*cos(c)*sin((d - b)/2)**2))",
    "filtered_sum": "sum(where((a >= 730) & (a < 1095) & (b >= 0.05) & (b <= 0.07) & (c < 24), d*b, 0.0))",
}
