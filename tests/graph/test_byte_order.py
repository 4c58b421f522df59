"""Arrays in the other byte order have NumPy's dtypes, values and bytes."""

import pickle
import warnings

import numpy as np
import pytest
from support import assert_same, check, counting, kinds, sample

import lazyarr as la
from lazyarr import nn, signal
from lazyarr.core import Cell
from lazyarr.runtime.frozen import freeze
from lazyarr.runtime.sources import Source, source_node
from lazyarr.scheduler.boxes import slices

pytestmark = pytest.mark.also_kernels

I2, U4, I8, F2, F4, F8, C8, C16 = SWAPPED = [np.dtype(letter).newbyteorder() for letter in "hIqefdFD"]


def native(dtype):
    return np.dtype(dtype.type)


def flattened(result):
    if isinstance(result, tuple | list):
        return [x for each in result for x in flattened(each)]
    return [np.asarray(result.str if isinstance(result, np.dtype) else result)]


def outcome(xp, code, dtype):
    """What a call gives and what becomes of its arguments; or None if it raises."""
    square = abs(sample((3, 3))) + 30 * np.eye(3)
    data = {"m": square + square.T, "v": [3, 1, 2], "z": 2, "e": np.zeros((0, 3)), "out": np.zeros((3, 3))}
    arrays = {name: xp.asarray(np.asarray(value).astype(dtype)) for name, value in data.items()}
    indices = xp.asarray(np.array([2, 0, 1], dtype.byteorder + "i8"))
    try:
        with warnings.catch_warnings(action="ignore"):
            result = eval(code, {"xp": xp, "d": dtype, "i": indices, **arrays})
    except Exception:
        return None
    return flattened([result, arrays["m"], arrays["out"]])


def agree(got, want, in_values=True):
    if got is None or want is None:
        return got is want
    return [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want] and all(
        not in_values or x.dtype.kind not in "biufc" or np.allclose(x, y, 1e-3, 1e-3, equal_nan=True)
        for x, y in zip(got, want, strict=True)
    )


ARGUMENTS = (  # noqa: SIM905
    "m; v; z; e; [m]; m, m; v, v; m, 1; v, -1; z, 1; m, 1, 2; v, i; m, i, 1; [m, m]; m > 3, m, m; m, axis=0; "
    "m, 0, axis=1; m, 0.5, axis=0, method='lower'; m, 1, mode='edge'; m, dtype=d; [m, m], dtype=d; 3, dtype=d; "
    "(2, 3), dtype=d; (), 1, dtype=d; 1, 9, dtype=d; m, out=out; m, m, out=out; 'ii', m; 'ij->i', m; 'ij,jk', m, m"
).split("; ")


def every_call():
    for prefix, ours, numpys in ("", la, np), ("linalg.", la.linalg, np.linalg), ("fft.", la.fft, np.fft):
        for name in sorted(ours.LAZY - {"load", "save", "ndarray"}):
            if callable(getattr(numpys, name)):
                yield from (f"xp.{prefix}{name}({arguments})" for arguments in ARGUMENTS)
    for name in "add.reduce", "subtract.reduce", "maximum.accumulate", "add.outer", "add.at":
        yield from (f"xp.{name}({arguments})" for arguments in ARGUMENTS)
    for name in sorted(set(dir(np.ndarray)) - {"dump", "dumps", "tofile", "resize"}):
        if not name.startswith("_") and callable(getattr(np.ndarray, name)):
            yield from (f"{x}.{name}({arguments})" for x in "mz" for arguments in ("", "1", "d", "m", "i", "axis=0"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [I2, F4, C16], ids=str)
def test_every_function_keeps_the_order_where_numpy_does(dtype, default_mode):
    """Each is tried on many arguments. A call counts if it gives NumPy's answer in the machine's own order."""
    wrong, tried = [], 0
    for code in every_call():
        if (usual := outcome(np, code, native(dtype))) is not None:
            tried, in_values = tried + 1, "empty" not in code
            if not agree(outcome(la, code, dtype), outcome(np, code, dtype), in_values):
                wrong += [code] * agree(outcome(la, code, native(dtype)), usual, in_values)
    assert not wrong
    assert tried > 1500


@pytest.mark.parametrize("dtype", SWAPPED, ids=str)
def test_kernels_load_and_store_the_other_order(dtype, any_kernels):
    data = abs(sample((5, 67))) + (1j if dtype.kind == "c" else 0)
    with counting() as moved:
        check(lambda xp, x: ((x + x[::-1, ::-1]).astype(dtype), x.sum(1)), data.astype(dtype))
    assert moved.kernels_launched >= 2
    assert moved.host_steps == 0
    assert kinds((la.array(data.astype(dtype)) * 2).astype(dtype)).count("kernel") == 1


def written(xp, x):
    x[1, 2] = 7
    x[0] = x[2, ::-1]
    x[:, 1:] += 1
    x[x == 2] = 5
    x[[3, 1], [0, 4]] = [8, 9]
    xp.add.at(x, ([0, 0, 2], [1, 1, 3]), x[1, :3])
    xp.multiply(x, 2, out=x, where=x != 0)
    x.real[2] = 4
    return x


PROGRAMS = {
    "writes": written,
    "gathers": lambda xp, x: (x[[2, 0]], xp.roll(x, 2, 1), xp.pad(x, 1), xp.take(x, 3), x[1, 2], x[::2, ::3].copy()),
    "routines": lambda xp, x: (x @ x.T, x.cumsum(1), xp.sort(x), x.argmax(0), xp.concatenate([x, x], dtype=x.dtype)),
    "made": lambda xp, x: (xp.full_like(x, 3), xp.zeros((), x.dtype), xp.eye(3, dtype=x.dtype), +x.imag, x[0, 0, ...]),
}


@pytest.mark.parametrize("dtype", [I2, C8], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, dtype, any_mode):
    check(PROGRAMS[name], sample((4, 9), dtype))


def test_an_element_is_written_and_read_on_its_device(any_mode):
    data = sample((4, 9), C8)
    x = (la.array(data) + 1).astype(C8).eval()
    want = (data + 1).astype(C8)
    assert_same(x[::3, ::4], want[::3, ::4])
    x[1, 2] = want[1, 2] = 3 - 2j
    x[0, 0] = want[0, 0] = la.array(np.array(5, I2))
    assert_same(x[1, 2], want[1, 2])
    assert_same(x, want)


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
@pytest.mark.parametrize("dtype", SWAPPED, ids=str)
def test_bytes_go_out_and_come_in_as_they_are(dtype, shape, tmp_path, default_mode):
    data = abs(sample(shape))[...]
    x, want = la.array(data).astype(dtype), np.asarray(data).astype(dtype)
    x.tofile(tmp_path / "raw")
    assert x.tobytes() == (tmp_path / "raw").read_bytes() == want.tobytes()
    assert_same(la.fromfile(tmp_path / "raw", dtype), want.ravel())
    assert_same(la.frombuffer(want.tobytes(), dtype), want.ravel())
    assert_same(x.ravel().view("u1"), want.ravel().view("u1"))
    assert_same(x.byteswap().view(native(dtype)), want.astype(native(dtype)))
    assert repr(x)[1:] == repr(want)[1:]
    assert x.tolist() == want.tolist()
    for protocol in 4, 5:  # NumPy's own pickles keep the order only from 5
        assert_same(pickle.loads(pickle.dumps(x, protocol)), pickle.loads(pickle.dumps(want, protocol)))


def test_no_float16_is_lost_for_looking_like_nan(any_kernels):
    bits = np.arange(1 << 16, dtype="u2")
    x = la.array(bits.view("f2"))
    assert x.astype(F2).tobytes() == bits.byteswap().tobytes()
    x.byteswap(inplace=True)
    assert x.tobytes() == bits.byteswap().tobytes()


def test_borrowing_needs_no_copy():
    data = sample((3, 4), F8)
    assert np.shares_memory(la.borrow(data).numpy(), data)
    with pytest.raises(ValueError, match="a copy is needed"):
        la.asarray(la.asarray(data), float, copy=False)


def test_a_loop_over_rows(default_mode):
    def program(xp, x):
        for step in range(600):
            row = step % 4
            x[row] += x[row - 1, ::-1] % 3
            x[row, 2] = x[row - 1, 3] % 5
            results = xp.roll(x[row], 1), x[[1, 0]], x[row].copy(), x[row] * 2, x[row, 1], xp.sort(x[row])
        return results

    check(program, sample((4, 5), I8))


OWN = {
    "pool": lambda x: (nn.max_pool(x[None, ..., None], 2), nn.avg_pool(x[None, ..., None], 2)),
    "conv": lambda x: nn.conv(x[None], x[:2, :, None]),
    "layers": lambda x: (nn.softmax(x), nn.log_softmax(x), nn.relu(x), nn.gelu(x), la.erf(x)),
    "specs": lambda x: (la.einsum("ij => i", x), la.einmax("ij => j", x)),
    "stft": lambda x: signal.stft(x, 4),
    "grad": la.grad(lambda x: (x[1:] * x[[0, 0, 1]]).max(0).sum() + la.sort(x)[0, 1] + la.pad(x, 1).prod()),
    "grad of a cast": la.grad(lambda x: (written(la, (x * x).astype(F8)) ** 2).sum()),
    "compile": la.compile(lambda x: (x * 2 + x[0], x[1, 1])),
}


@pytest.mark.parametrize("name", OWN)
def test_functions_that_numpy_lacks_give_the_same_native_results(name, default_mode):
    data = sample((4, 6), F4)
    want = flattened(OWN[name](la.array(data, "f4")))
    for _ in range(4):
        assert agree(flattened(OWN[name](la.array(data))), want)


def test_a_compiled_function_writes_to_and_gives_the_other_order(default_mode):
    def step(x, row):
        x[row] += 1
        return x[::-1].copy(), x[row, 1].astype(F8)

    compiled, want = la.compile(step), sample((4, 6), F4)
    x = la.array(want)
    for row in range(4):
        for mine, theirs in zip(compiled(x, row), step(want, row), strict=True):
            assert_same(mine, theirs)
    assert_same(x, want)


def test_a_graph_that_is_sent_to_a_worker_keeps_its_inputs():
    data = sample((4, 6), F4)
    root = (la.array(data)[1:] + 1)._cell.node
    frozen, numbers = freeze([root])
    frozen.details = [(None, None, None)] * len(frozen.details)  # only cloudpickle takes their code objects
    assert_same(la.Array(Cell(pickle.loads(pickle.dumps(frozen, 4)).nodes({})[numbers[root]])), data[1:] + 1)


class Raw(Source):
    def __init__(self, data):
        self.data, self.shape, self.dtype = data, data.shape, data.dtype

    def read(self, box, out):
        assert out.dtype == self.dtype
        out[...] = self.data[slices(box)]


def test_work_in_pieces():
    def program(xp, x):
        return x.sum(0), x.argmax(), x.T @ x, x[::50].copy(), xp.roll(x, 3, 0)[:9].copy(), (x[:, 0] * 2).astype(I2)

    data = sample((2000, 30), F4)
    results = program(la, la.Array(Cell(source_node(Raw(data), None))))
    assert "pieces of" in str(la.plan(results, memory_limit=100_000))
    la.eval(results, memory_limit=100_000)
    for mine, theirs in zip(results, program(np, data), strict=True):
        assert_same(mine, theirs)
