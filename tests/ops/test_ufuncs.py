"""Every ufunc and cast, on the corners of every dtype."""

import itertools
import operator
from contextlib import nullcontext

import numpy as np
import pytest
from support import DTYPES, FLOATS, INTEGERS, assert_same, check, counting, normal, sample

import lazyarr as la

pytestmark = pytest.mark.also_kernels

NOT_ELEMENTWISE_REAL = {"isnat", "matmul", "matvec", "vecmat", "vecdot"}
UFUNCS = sorted({f.__name__ for f in vars(np).values() if isinstance(f, np.ufunc)} - NOT_ELEMENTWISE_REAL)
ROUNDED = {
    name
    for name in UFUNCS
    if name.startswith(("exp", "log1", "log2", "loga", "arc", "sin", "cos", "tan")) or "power" in name
} | {"log", "cbrt", "hypot"}


# The specification's bounds, where they are over 4.
OPENCL_ULPS = dict.fromkeys(["tan", "tanh", "arctan", "arctanh"], 5) | {"arctan2": 6, "power": 16, "float_power": 16}


def corners(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [
            0,
            1,
            2,
            3,
            7,
            12,
            31,
            32,
            63,
            64,
            65,
            -1,
            -2,
            -7,
            info.min,
            info.min + 1,
            info.max - 1,
            info.max,
        ]
        return np.array([value for value in values if info.min <= value <= info.max], dtype)
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-20,
        0.1,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        7,
        100,
        1e10,
        info.max,
        np.inf,
    ]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-np.array(sizes, float)), np.nan], dtype)


def assert_within_ulps(got, want, ulps, context, of_at_least=0):
    got = got.numpy()
    assert got.dtype == want.dtype, context
    ordinary = np.isfinite(want) & (want != 0)
    np.testing.assert_array_equal(got[~ordinary], want[~ordinary], context)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), context)
    spacing = np.spacing(np.nextafter(np.maximum(abs(want[ordinary]), of_at_least), 0))
    assert np.all(abs(got[ordinary] - want[ordinary]) <= ulps * spacing), context


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc_on_corners(name, any_kernels):
    reference, ran = getattr(np, name), 0
    for dtype in [*DTYPES, "float16"]:
        second = "int64" if name == "ldexp" else dtype
        operands = list(np.meshgrid(*[corners(dtype), corners(second)][: reference.nin]))
        if name == "power" and dtype in INTEGERS:
            operands[1] = np.maximum(operands[1], 0)
        if name == "reciprocal" and not dtype.startswith("float"):
            operands[0] = operands[0][operands[0] != 0]  # an integer 1 / 0 is the processor's choice
        try:
            with np.errstate(all="ignore"):
                wanted = reference(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                getattr(la, name)(*operands)
            continue
        results = getattr(la, name)(*operands)
        pairs = list(zip(results, wanted, strict=True)) if reference.nout > 1 else [(results, wanted)]
        with counting() as counts:
            la.eval(results)
        assert (counts.kernels_launched, counts.host_steps) == (1, 0)
        ran += 1
        for got, want in pairs:
            if name in ROUNDED and want.dtype.kind == "f" and any_kernels == "compiled":
                assert_within_ulps(got, want, 4, dtype)
            elif name in ROUNDED and want.dtype.kind == "f":
                # `logaddexp` adds a logarithm of up to 1, whose error stays when the sum cancels.
                assert_within_ulps(got, want, OPENCL_ULPS.get(name, 4), dtype, of_at_least=name.startswith("loga") / 2)
            elif name in ("fmax", "fmin"):  # of 0 and -0, NumPy's pick depends on the element's place
                np.testing.assert_array_equal(got.numpy(), want, strict=True)
            else:
                assert_same(got, want, context=dtype)
    assert ran >= 2


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source, any_kernels):
    for target in DTYPES:
        values = corners(source)
        if source in FLOATS and target in INTEGERS:
            info = np.iinfo(target)
            values = values[(values > info.min - 1.0) & (values < info.max)]
        check(lambda xp, x, target=target: x.astype(target), values)


def test_mixed_dtypes_promote_as_in_numpy():
    for a, b in itertools.product(DTYPES, repeat=2):
        x, y = la.array(corners(a)), la.array(corners(b))[:, None]
        assert (x * y).dtype == np.result_type(a, b)
        assert (x / y).dtype == (np.ones(1, a) / np.ones(1, b)).dtype


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge])
def test_integers_compare_exactly(compare, any_mode):
    check(lambda xp, a, b: (compare(a[:, None], b), compare(b[:, None], a)), corners("int64"), corners("uint64"))
    check(lambda xp, a: (compare(a, 5), compare(a, 300), compare(-1, a), compare(a, 2**70)), corners("uint8"))


BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", BINARY)
def test_operators_plain_reflected_and_in_place(name, any_mode):
    plain, in_place = getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))
    dtype = "float64" if name == "truediv" else "int32"
    a, b = abs(sample((5, 7), dtype)), abs(sample(7, dtype, seed=1))
    check(lambda xp, x, y: (plain(x, y), plain(x, 3), plain(3, x), plain(b, x), plain(np.int8(2), x)), a, b)
    check(lambda xp, x, y: (in_place(x, y), in_place(x[1:3], 2)), a, b)


def test_other_operators(any_mode):
    check(lambda xp, x: (-x, +x, abs(x), ~x, *divmod(x, 4), *divmod(4, x)), sample(9, "int16"))
    check(lambda xp, x: (x**2, xp.power(x, 2)), np.array([True, False]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 0.5, -1])
def test_exponents_that_numpy_treats_specially(exponent, any_mode):
    check(lambda xp, x: x**exponent, corners("float64"))


def test_python_scalars_are_weak(any_mode):
    check(lambda xp, x: (x + 1, x * 0.1, x + np.int64(1), x + True, x * 1e300), sample(5, "uint8"))
    check(lambda xp, x: (x + 2**70, x * 0.1, x * 1e300, x + np.float64(1)), sample(5, "float32"))
    assert (repr(la.add(1, 2.5)), la.less(1, 2)) == (repr(np.add(1, 2.5)), np.True_)
    with pytest.raises(OverflowError, match=r"add.*300.*uint8"):
        la.ones(3, "uint8") + 300


def test_out_and_dtype(any_mode):
    def program(xp, x, y):
        assert xp.add(x, 1, out=y) is y
        xp.multiply(x[0], 2, y[1:])
        xp.modf(x / 4, out=(x, None))
        return xp.add(x, y, dtype="float32")

    check(program, sample((3, 5)), sample((3, 5), seed=1))


def test_where_converts_a_python_integer_as_this_numpy_does(any_mode):
    check(lambda xp, x: xp.where(x > 0, x, 2**60 + 2**36 + 1), normal(9, "float32"))
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":
        check(lambda xp, x: xp.where(x, x, -1), sample(9, "uint8"))
        return
    x = la.array(sample(9, "uint8"))
    for number in [255] * 40 + [-1, 256]:  # also once the call has a template
        with nullcontext() if number == 255 else pytest.raises(OverflowError):
            la.where(x, x, number).eval()


def test_where_clip_and_round(any_mode):
    check(lambda xp, x: (xp.where(x, x, 255), xp.where(x > 3, 1.5, x), xp.where(x > 3, 1, 0)), sample(9, "uint8"))
    check(lambda xp, x: (xp.clip(x, -1, 300), x.clip(2.5), xp.clip(x, max=x[::-1])), sample(9, "uint8"))
    check(lambda xp, x: (xp.clip(x, 0, 1), xp.clip(x, -1, -0.0), xp.clip(x, 1, np.nan)), corners("float32"))
    check(lambda xp, x: (x.round(), xp.round(x, 2), x.round(-1), x.astype(int).round(-1)), normal(20) * 30)


@pytest.mark.large
def test_every_float16_is_read_rounded_and_written_as_in_numpy(any_kernels):
    def program(xp, x, between):
        casts = x.astype("float32"), between.astype("float16"), between.astype("float32").astype("float16")
        return *casts, x * x[::-1] + 0.1, xp.nextafter(x, x[::-1]), xp.spacing(x), xp.arange(70_000).astype("float16")

    every = np.arange(1 << 16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        middles = (every[:-1].astype(float) + every[1:]) / 2
    with counting() as counts:
        check(
            program,
            every,
            np.r_[middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf), 65519.9, 65520, 1e300],
        )
    assert not counts.host_steps


def test_float16_fuses_with_gathers_reductions_and_products(any_kernels):
    def program(xp, x):
        x[[0, 2]] = 0.1
        return (
            x[[3, 1]],
            x.sum(1),
            x[:, :3].sum(1),
            x.argmax(0),
            x @ x.T,
            (e := x / 7 / 3 / 5 / 9) - e.max(1, keepdims=True),
        )

    with counting() as counts:
        check(program, sample((6, 40), "float16"))
    assert not counts.host_steps


def test_operands_that_are_not_plain_arrays():
    check(lambda xp, x: (x == None, x != None), sample(3))  # noqa: E711
    masked = la.arange(3.0) + np.ma.array(np.ones(3), mask=[1, 0, 0])
    assert masked.tolist() == [None, 2, 3]
    with pytest.raises(TypeError):
        la.ones(3) + None


def test_numpy_operands_and_ufuncs_stay_lazy():
    x = la.array(sample(5))
    for y in (np.ones(5) + x, np.float32(2) * x, np.exp(x), np.ones((2, 5)) @ x):
        assert isinstance(y, la.Array)
        assert not y.evaluated
    total = np.ones(5)
    total += x
    np.testing.assert_array_equal(total, sample(5) + 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dividing_by_a_number_gives_numpys_bits_with_one_kernel(dtype, any_kernels):
    info = np.finfo(dtype)
    corners = [0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.smallest_normal, 3 * info.smallest_subnormal]
    data = np.array([*corners, *np.random.default_rng(0).standard_normal(90)], dtype)
    x = la.array(data)
    (x / 7).eval()
    for divisor in [*corners, 2, -8, 0.25, 3, 0.1, 2.0 ** (info.maxexp - 1), info.smallest_subnormal]:
        with np.errstate(all="ignore"), counting() as counts:
            assert_same(x / divisor, data / divisor, context=str(divisor))
        assert (counts.kernels_launched, counts.kernels_compiled) == (1, 0)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32", "float64", "complex64"])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_the_channels_of_an_image_are_read_apart(channels, dtype, any_kernels):
    data = sample((3, 64, channels), dtype)
    x = la.array(data)
    for rows in [slice(None), slice(1, 46)]:
        assert_same(x[:, rows, 0] * x[:, rows, -1], data[:, rows, 0] * data[:, rows, -1])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex128"])
def test_small_whole_powers(dtype, any_kernels):
    check(lambda xp, x: (x**0, x**3, x**4), sample(40, dtype), rtol=1e-3 * (dtype in ("float16", "complex128")))


@pytest.mark.parametrize(("dtype", "bits"), [("f4", np.uint32(0x7F800001)), ("f8", np.uint64(0x7FF0000000000001))])
def test_a_scalar_keeps_the_bits_of_its_nan(dtype, bits, any_kernels):
    assert la.full(9, bits.view(dtype)).numpy().view(bits.dtype).tolist() == [bits] * 9
