"""A derivative is right or refused, however a value leaves the graph."""

import array
import cmath
import copy
import fractions
import functools
import io
import math
import pickle
import statistics
import struct
import threading

import numpy
import pytest
import scipy.linalg
import scipy.special

import lazyarr as la

X = numpy.array([1.25, 2.5, 3.75])
NAMES = {module.__name__: module for module in (array, cmath, copy, fractions, functools, io, math, numpy, pickle)}
NAMES |= {"la": la, "scipy": scipy, "statistics": statistics, "struct": struct, "threading": threading}

# Each makes `r` from `x`, or from its element `s`, where no derivative can see it.
LEAVING = """
r = math.sin(s)
r = cmath.exp(s).real
r = math.fsum(x)
r = float(s)
r = complex(s).real
r = s.item()
r = x.item(1)
r = x.tolist()[0]
r = x.numpy()[0]
r = (x * 1j).imag.numpy()[0]
r = float((x * 1j).imag[0])
r = numpy.float64(s)
r = la.float32(s)
r = numpy.asarray(x)[0]
r = numpy.array([s, s * s]).sum()
r = memoryview(x)[0]
r = x.data[0]
r = numpy.frombuffer(x)[0]
r = la.frombuffer(x, "i8").view(float)[0]
r = x.view("i8").view(float)[0]
r = numpy.frombuffer(x.tobytes())[0]
r = struct.unpack("3d", bytes(x))[0]
r = struct.unpack("d", struct.pack("d", s))[0]
r = array.array("d", x)[0]
r = numpy.from_dlpack(x)[0]
r = la.from_dlpack(numpy.from_dlpack(x))[0]
r = pickle.loads(pickle.dumps(x))[0]
r = pickle.loads(pickle.dumps(s))
r = pickle.loads(x.dumps())[0]
r = [float(each) for each in x][0]
r = numpy.fromiter(x, float)[0]
r = numpy.asarray(x.flat)[0]
r = float(fractions.Fraction(*s.as_integer_ratio()))
r = float.fromhex(s.hex())
r = float("%.17g" % s)
r = statistics.fmean(x)
square = functools.cache(lambda v: v * v); square(numpy.float64(1.25)); r = square(s)
r = x.astype(object)[0]
r = float(x.astype(numpy.longdouble)[0])
r = float(x.astype(str)[0])
r = numpy.ma.masked_less(x, 2).sum()
r = numpy.poly1d(x)(2.0)
r = la.nanmedian(x)
r = numpy.interp(2.0, X, x)
r = la.quantile(X, s / 10)
r = la.linalg.norm(X, s)
r = scipy.special.gamma(s)
r = scipy.linalg.toeplitz(x).sum()
r = la.vectorize(math.sin)(x)[0]
r = la.vectorize(lambda v: v * v)(la.tile(x, 2000))[0]
r = la.vectorize(lambda v: v * s)(X)[0]
r = la.vectorize(lambda v: v * s)(la.arange(6000.0))[1]
r = la.vectorize(lambda v: v, otypes=[object])(x)[0]
kept = []; la.vectorize(lambda v: kept.append(v) or 0)(x); r = kept[0]
kept = []; la.vectorize(lambda v: kept.append(v) or 0)(la.tile(x, 2000)); r = kept[0]
r = la.apply(numpy.sin, x)[0]
r = la.apply(lambda a: a * s, X)[0]
kept = []; la.apply(lambda a: kept.append(a.sum()) or a, x); r = kept[0]
kept = []; la.apply_along_axis(lambda a: kept.append(a.sum()) or 0, 0, x); r = kept[0]
a = numpy.zeros(3); a[0] = s; r = a[0]
a = numpy.zeros(3); a[:] = x; r = a[0]
a = numpy.zeros(3); a += x; r = a[0]
a = numpy.zeros(3); a.fill(s); r = a[0]
a = numpy.zeros(3); numpy.sin(x, a); r = a[0]
a = numpy.zeros(3); la.sin(x, out=a); r = a[0]
a = numpy.zeros(3); la.cumsum(x, out=a); r = a[0]
a = numpy.zeros(3); numpy.copyto(a, x); r = a[0]
a = numpy.zeros(3); numpy.add.at(a, [0, 0, 1], x); r = a[0]
a = numpy.zeros(3); la.asarray(a)[0] = s; r = a[0]
a = numpy.zeros(3); la.copyto(la.asarray(a), x); r = a[0]
a = numpy.zeros(3); la.put(la.asarray(a), [0], s); r = a[0]
a = numpy.zeros(()); la.nanmedian(x, out=la.asarray(a)); r = a[()]
a = numpy.zeros(3); la.compile(lambda b: b.fill(s))(a); r = a[0]
y = la.zeros(3); la.copyto(y, x); r = y[0]
y = x.copy(); y.resize(4); r = y[0]
la.save(folder / "x.npy", x); r = la.load(folder / "x.npy")[0]
la.savetxt(folder / "x.txt", x); r = la.loadtxt(folder / "x.txt")[0]
x.tofile(folder / "x"); r = la.fromfile(folder / "x")[0]
r = []; t = threading.Thread(target=lambda: r.append(float(s))); t.start(); t.join(); r = r[0]
"""

# Each leaves the derivative alone: `r` is a step function of `x`, or a constant by the user's word.
STAYING = """
print(x, s, f"{s} {s:.3f} {x!r}", format(s, "e"), repr(s), str(x), numpy.array2string(x)); r = 2
r = 2 if s > 1 and s != 3 and s and x[1:2] and 2.5 in x else 0
r = 2 if sorted(x)[0] == min(x) and la.isfinite(x).all() and numpy.allclose(x, X) else 0
r = int(s) + round(s) + math.floor(s) + math.ceil(s) + math.trunc(s) + s.is_integer()
r = float(s > 0) + float(la.floor(s)) + x.astype(int).numpy()[0] + (x > 2).tolist()[1]
r = x.argmax().item() + len(la.nonzero(x)[0]) + la.digitize(x, [2])[2].item() + len(la.unique(x))
r = math.sin(la.stop_gradient(s)) + scipy.special.gamma(la.stop_gradient(x).numpy())[0]
r = la.stop_gradient(la.nanmedian(x)) + la.stop_gradient(la.vectorize(lambda v: math.sin(v))(x))[0]
r = la.stop_gradient(la.apply(lambda a: scipy.special.gamma(a) * 2, x))[0]
r = la.vectorize(lambda v: v > 2)(x).sum() + la.apply(numpy.argsort, x, dtype=int)[1]
r = la.histogram(X, la.sort(x).eval())[0][1]
r = la.stop_gradient(copy.deepcopy(x).eval()[0])
"""


def made(source, x, folder=None):
    exec(source, names := NAMES | {"x": x, "s": x[0], "X": X, "folder": folder})
    return names["r"]


@pytest.mark.parametrize("source", LEAVING.strip().splitlines())
def test_a_value_that_leaves_is_never_a_silent_zero(source, tmp_path, default_mode):
    with pytest.raises(TypeError, match=r"grad: .*derivative"):
        la.grad(lambda x: x.sum() * made(source, x, tmp_path))(X)


@pytest.mark.parametrize("source", STAYING.strip().splitlines())
def test_looking_and_stepping_leave_the_derivative_right(source, default_mode):
    factor = float(made(source, la.array(X)))
    assert factor
    assert la.grad(lambda x: made(source, x) * (x * x).sum())(X).tolist() == (2 * X * factor).tolist()


@pytest.mark.parametrize(
    "transform",
    [
        la.grad,
        la.value_and_grad,
        lambda f: functools.partial(la.vjp, f),
        lambda f: la.grad(la.checkpoint(f)),
        lambda f: la.grad(la.compile(f)),
        lambda f: la.grad(lambda x: la.grad(lambda y: y * f(x))(1.0)),
    ],
)
def test_each_transform_names_the_line_of_the_read(transform):
    def f(x):
        return x + math.sin(x)

    for _ in range(20):  # also once its lines run at once
        with pytest.raises(TypeError, match=rf"test_reads.py:{f.__code__.co_firstlineno + 1}\b"):
            transform(f)(1.0)


def test_a_read_cannot_hide_in_an_exponent_a_handler_or_a_second_result():
    def caught(x):
        try:
            return x * float(x)
        except TypeError:
            return x

    for call in (
        lambda: la.grad(lambda x: x ** float(x))(2.0),
        lambda: la.grad(caught)(2.0),
        lambda: la.vjp(lambda x: (x * x, float(x)), 2.0),
    ):
        with pytest.raises(TypeError, match="read as a plain number"):
            call()


def test_a_finished_result_may_be_read():
    history = []

    def loss(x):
        total = (x * x).sum()
        history.append(float(total))
        return total, x.numpy()

    slope, aux = la.grad(loss, has_aux=True)(X)
    assert (slope.tolist(), history, aux.tolist()) == ((2 * X).tolist(), [X @ X], X.tolist())


def test_a_branch_may_give_a_constant():
    assert [float(la.grad(lambda x: x * x if x > 0 else 0.0)(x)) for x in (3.0, -3.0)] == [6, 0]


def test_iteration_stays_in_the_graph():
    assert la.grad(lambda x: sum(a * b for a, b in zip(x, x.flat, strict=True)))(X).tolist() == (2 * X).tolist()


def test_the_callers_name_has_no_say():
    for package in ("matplotlib", "numpy", "scipy", "__main__"):
        f = eval("lambda x: x.sum() * numpy.asarray(x)[0]", {"__name__": package, "numpy": numpy})
        with pytest.raises(TypeError, match="read as a plain number"):
            la.grad(f)(X)
