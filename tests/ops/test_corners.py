"""Where NumPy's answer is the processor's: floats that an integer cannot hold, and 0 beside -0."""

import numpy as np
import pytest
from hardware import device_named
from support import INTEGERS, assert_same, check, counting, output_of

import lazyarr as la

EDGES = [0.5, 1.5, 200, 300, 4e4, 7e4, 2.0**31 - 1, 2.0**31, 3e9, 2.0**32, 5e9, 2.0**63, 1e19, 2.0**64, 1e30, np.inf]
BEYOND = [np.nan, *EDGES, *(-each for each in EDGES)]
REPEATS = 150  # so that the work is not small, and fills vectors


def one_at_a_time(function, x):
    """NumPy's vector loops may answer otherwise than those that finish an array."""
    with np.errstate(all="ignore"):
        return np.concatenate([function(each) for each in x[:, None]])


def casts_of(source):
    with np.errstate(over="ignore"):
        x = np.array(BEYOND).astype(source)
    for target in INTEGERS:
        wanted = one_at_a_time(lambda each, target=target: each.astype(target), x)
        yield la.array(np.tile(x, REPEATS)).astype(target), np.tile(wanted, REPEATS)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_kernel_casts_what_does_not_fit(source, any_kernels):
    for got, wanted in casts_of(source):
        with counting() as counts:
            assert_same(got, wanted, context=str(wanted.dtype))
        assert (counts.kernels_launched, counts.host_steps) == (1, 0)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_the_core_casts_what_does_not_fit(source):
    for got, wanted in casts_of(source):
        with counting() as counts:
            np.testing.assert_array_equal(np.array(got), wanted, strict=True)
        assert counts.unfused_steps


@pytest.mark.also_kernels
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_one_over_an_integer_zero(dtype):
    wanted = one_at_a_time(np.reciprocal, np.zeros(1, dtype))
    assert set(np.array(la.reciprocal(la.array(np.zeros(5000, dtype))))) == set(wanted)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("repeats", [1, 2 * REPEATS])
def test_the_sign_between_two_zeros(dtype, repeats, any_mode):
    def program(xp, a, b):
        clipped = a.clip(0, 1), a.clip(-1, -0.0), a.clip(0), xp.clip(a, b, 1), xp.clip(a, -1, b)
        return xp.maximum(a, b), xp.minimum(a, b), xp.maximum(a, 0), *clipped

    check(program, *(np.tile(each, repeats) for each in np.meshgrid(*[np.array([0, -0.0, 1, np.nan], dtype)] * 2)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.long)])
def test_kernels_can_give_arms_answers_on_any_machine(device, python):
    script = f"""
        from numpy import inf, nan
        from lazyarr.devices import corners
        corners.SATURATES = corners.ORDERS_ZEROS = True

        def nearest(x, through):
            return 0 if x != x else int(min(max(x, np.iinfo(through).min), np.iinfo(through).max))

        for source in "fd":
            x = np.array({BEYOND}, source)
            for target, through in dict(i1="i4", u1="u4", i4="i4", u4="u4", i8="i8", u8="u8").items():
                wanted = np.array([nearest(each, through) for each in x.tolist()], through).astype(target)
                np.testing.assert_array_equal(la.array(x).astype(target).numpy(), wanted)
        a, b = la.array([[0, -0.0, nan, 1, 1], [-0.0, 0, 1, nan, 2]])
        for got in la.maximum(a, b), la.minimum(a, b), la.fmax(a, b), la.fmin(a, b), a.clip(0, 1):
            print(",".join(map("{{:g}}".format, got.tolist())))
        print(la.stats().host_steps, la.grad(lambda x: x.clip(0, 1).sum())(la.array([-1, 0.5, 2])).sum().item())
    """
    printed = output_of(python(script, LAZYARR_JIT="always", LAZYARR_DEVICE=device_named(device)))
    assert printed == ["0,0,nan,nan,2", "-0,-0,nan,nan,1", "0,0,1,1,2", "-0,-0,1,1,1", "0,-0,nan,1,1", "0", "1.0"]
