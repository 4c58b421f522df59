"""Errors come at the line that caused them, with NumPy's type, and lose nothing."""

import inspect

import numpy as np
import pytest
from support import assert_same, from_vast_source, sample

import lazyarr as la
from lazyarr.core import hooks, known
from lazyarr.devices import buffers, registry

pytestmark = pytest.mark.also_kernels

MISTAKES = {
    "x + xp.ones(4)": r"add.*\(3, 5\) \(4,\)",
    "xp.where(x > 0, x.T, 1)": r"where.*\(5, 3\)",
    "x.reshape(4, -1)": r"reshape.*15.*\(4, -1\)",
    "x.reshape(-1, -1)": "reshape",
    "x.T.reshape(-1, copy=False)": "reshape.*copy",
    "x.sum(2)": "sum: axis 2.*dimension 2",
    "x.std(-3)": "std: axis -3",
    "x.mean((0, 0))": "mean: repeated",
    "x.max(0.5)": "max.*0.5",
    "x[:0].min()": r"min.*\(0, 5\)",
    "x[:0].argmax(0)": "argmax",
    "x.transpose(0)": "transpose",
    "x.swapaxes(0, 2)": "swapaxes: axis 2",
    "x.squeeze(0)": "squeeze",
    "xp.expand_dims(x, 5)": "expand_dims: axis 5",
    "xp.flip(x, 2)": "flip",
    "xp.broadcast_to(x, (3, 4))": r"broadcast_to.*\(3, 4\)",
    "xp.broadcast_to(x, (2, 3, 5)).fill(0)": "read-only",
    "x @ x": r"matmul.*\(3, 5\) and \(3, 5\)",
    "x @ 2": "matmul",
    "xp.dot(x, x)": "dot",
    "xp.concatenate([x, x.T])": r"concatenate.*\(5, 3\)",
    "xp.concatenate([])": "concatenate",
    "xp.stack([x, x[0]])": r"stack.*\(5,\)",
    "x[3]": "index 3.*axis 0.*size 3",
    "x[0, 0, 0]": "too many",
    "x[..., ...]": "ellipsis",
    "x[1.5]": "float",
    "x['a']": "str",
    "x[::0]": "zero",
    "x[[0, 1], [0, 1, 2]]": "broadcast",
    "x[np.array([True])]": "mask",
    "x[:0][[0]]": "size 0",
    "x.__setitem__(0, xp.ones(4))": r"\(4,\).*\(5,\)",
    "x.__setitem__([0, 3], 1)": "index 3",
    "x.astype('int8').__setitem__(0, 300)": "300",
    "x.astype(int).__iadd__(0.5)": "add.*float64.*int64",
    "x[0].__iadd__(x)": "add.*shape",
    "x & 1": "bitwise_and",
    "-(x > 0)": "negative",
    "xp.exp(x, x, x)": "exp",
    "xp.zeros(-1)": "zeros.*-1",
    "xp.ones(2.5)": "ones.*2.5",
    "xp.zeros((2**40, 2**40))": "too big",
    "xp.zeros(3, 'nonsense')": "zeros.*nonsense",
    "xp.full(3, [1, 2])": "full",
    "xp.arange(0, 1, 0)": "arange",
    "xp.arange(np.inf)": "arange",
    "xp.linspace(0, 1, -1)": "linspace.*-1",
    "xp.array([[1], [1, 2]])": "array",
    "bool(x)": "ambiguous",
    "float(x)": "float",
    "len(x.sum())": "len",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_numpys_error_at_its_line(mistake):
    with pytest.raises((TypeError, ValueError, IndexError, ArithmeticError)) as numpys:
        eval(mistake, {"xp": np, "np": np, "x": sample((3, 5))})
    public = next(kind for kind in numpys.type.__mro__ if kind.__module__ in ("builtins", "numpy.exceptions"))
    x = la.array(sample((3, 5))) + 0
    with pytest.raises(public, match=MISTAKES[mistake]):
        eval(mistake, {"xp": la, "np": np, "x": x})
    assert_same(x, sample((3, 5)))


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("LAZYARR_DEVICE", "tpu"),
        ("LAZYARR_JIT", "maybe"),
        ("LAZYARR_NUM_THREADS", "0"),
        ("LAZYARR_NUM_THREADS", "x"),
    ],
)
def test_a_bad_setting_is_named(variable, value, monkeypatch):
    known.clear()
    y = la.arange(5000) * 2
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=f"{variable}.*'{value}'"):
        patch.setenv(variable, value)
        y.eval()
    assert y.tolist() == list(range(0, 10_000, 2))


def test_a_bad_device_or_limit_is_named():
    x = la.ones(3)
    for call in (
        la.use_device,
        x.to_device,
        x.eval,
        lambda name: la.plan(x, device=name),
        lambda name: la.ones(3, device=name),
    ):
        with pytest.raises(ValueError, match=r"'tpu'.*'cpu'"):
            call("tpu")
    with pytest.raises(ValueError, match=r"memory_limit.*'lots'"):
        x.eval(memory_limit="lots")


def test_a_plan_over_its_limit_is_refused_before_it_runs():
    y = la.exp(la.ones(1 << 20))
    with pytest.raises(MemoryError, match=r"exp: this step needs 8.0 MiB.*limit of 1.0 MiB.*test_errors.py"):
        y.eval(memory_limit="1MiB")
    assert not y.evaluated
    assert y.eval(memory_limit="8 MiB").evaluated


@pytest.mark.parametrize("size", [5, 1000, pytest.param(300_000, marks=pytest.mark.large)])
def test_a_bad_index_from_a_vast_source_is_raised_at_eval_with_its_line(size, any_mode):
    indices = np.arange(size)
    indices[-2] = size + 4
    x = la.array(sample(size)) * 2
    bad, line = x[from_vast_source(indices)] + 1, inspect.currentframe().f_lineno
    good = x + 1
    for _ in range(2):
        with pytest.raises(IndexError, match=rf"index {size + 4} .* size {size} .*test_errors.py:{line}\)"):
            la.eval(good, bad)
    assert_same(good, sample(size) * 2 + 1)


def test_a_bad_value_is_found_in_a_part_that_is_not_read(any_mode):
    x, last_is_bad = la.arange(10_000), np.r_[np.ones(9999, int), -(10**6)]
    with pytest.raises(IndexError):
        x[last_is_bad][:5000].sum().eval()
    with pytest.raises(ValueError, match="negative"):
        float((x**last_is_bad)[0])
    with pytest.raises(IndexError):
        la.zeros((3, 0))[[5]].eval()


def test_running_out_of_memory_names_the_line(any_mode):
    y, line = (la.ones(1 << 50) + 1).named("vast"), inspect.currentframe().f_lineno
    with pytest.raises(MemoryError, match=rf"'vast' at .*test_errors.py:{line}"):
        y.eval()
    assert y[:2].tolist() == [2, 2] if any_mode != "reference" else not y.evaluated


@pytest.mark.parametrize("failure", [MemoryError, KeyboardInterrupt])
def test_a_failure_after_an_input_was_overwritten_loses_nothing(failure, any_mode, monkeypatch):
    monkeypatch.setattr(hooks, "largest_block", 0)  # so that the core too asks the pool

    def program(xp):
        x = xp.asarray(sample((65, 65)))
        x *= 2
        x[1:] += 1
        for _ in range(3):
            x = (x @ xp.eye(65)).T + 1
            x[1:] = x[:-1] * 2
        return x

    device, failures = registry.get(registry.current()), 0
    allocator = buffers if device.memory == "host" else device
    allocate = allocator.allocate
    for allowed in range(100):
        x, left = program(la), iter(range(allowed))

        def failing(nbytes, left=left):
            if next(left, None) is None:
                raise failure
            return allocate(nbytes)

        with monkeypatch.context() as patch:
            patch.setattr(allocator, "allocate", failing)
            try:
                x.eval()
                break
            except failure:
                failures += 1
        assert_same(x, program(np))
    assert failures >= 2


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("la.max(x, x)", TypeError, r"max: an axis must be an integer, not an array of shape \(100,\)"),
        ("la.max(0, x)", TypeError, "max: an axis must be an integer"),
        ("x.astype('uint8')[0] = 300", OverflowError, "^setitem: Python integer 300"),
    ],
)
def test_a_slip_names_the_call_that_was_made(line, kind, words):
    with pytest.raises(kind, match=words):
        exec(line, {"la": la, "x": la.ones(100)})


@pytest.mark.parametrize("key", [0, slice(None)])
def test_an_element_that_does_not_fit_is_refused(key):
    x, wide = la.zeros(3, "int8"), la.array([300])
    for _ in range(20):
        with pytest.raises(OverflowError):
            x[key] = wide[0]
    assert not x.any()


@pytest.mark.parametrize("xp", [np, la])
@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_a_mask_of_every_axis_takes_no_matrix_of_values(xp, shape):
    x = xp.zeros(shape)
    with pytest.raises(TypeError, match="requires a 0 or 1-dimensional input, input has 2"):
        x[x == 0] = xp.ones((1, 2))
