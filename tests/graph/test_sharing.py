"""Memory is shared wherever NumPy shares it. Each program runs on both libraries, which must see the same values."""

import array
import ctypes
import gc
import hashlib
import io
import pickle
import threading
import weakref
from multiprocessing import shared_memory

import numpy as np
import pytest
from support import assert_same

import lazyarr as la

SIZES = [12, 6000, 600_000]  # small work; kernels; threads, and reading in place
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def seen(xp, function, size):
    """Lazy results stay pending until the program has ended."""
    results = [x.copy() if isinstance(x, np.ndarray) else x for x in function(xp, np.arange(size, dtype=float))]
    return [np.array(x) for x in results]


@program
def writes_reach_numpys_array(xp, data):
    x = xp.asarray(data)
    x[0] = -1
    x[1:4] = [7, 8, 9]
    x[-3:] *= 2
    yield data
    x += x[::-1]
    x[x > 20] = 3
    x[[5, 6, 5]] = [1, 2, 4]
    yield data
    xp.add.at(x, [2, 2], 1.5)
    xp.multiply(x, 3, out=x, where=x < 9)
    xp.sqrt(abs(x), out=x)
    x.sort()
    yield data
    x.reshape(-1, 3)[:, 1] = xp.arange(len(x) // 3)
    x[1:] = x[:-1]
    x[:-1] -= data[1:]
    yield data
    x.fill(5)
    yield data


@program
def each_read_sees_its_own_line(xp, data):
    x = xp.asarray(data)
    for step in range(3):
        yield from (x + 1, x.copy(), x[::-1] * x, x[2:4] - 1, x.sum(), x.max(), x[[1, 3]], x @ xp.ones(len(x)), x[3])
        yield from (xp.roll(x, 1), xp.cumsum(x), xp.concatenate([x, x]), x.astype("f4"), xp.ones(len(x)) * data)
        yield from (x[None].sum(0), x.reshape(-1, 3).sum(()), xp.broadcast_to(x[:2], (3, 2)) + 0, xp.array(x))
        data[3] += 1 + step


@program
def a_change_outside_the_last_window(xp, data):
    x, half = xp.asarray(data), len(data) // 2
    yield x[:half] * 2
    data[-1] = -5
    yield x[:half] * 3
    yield x[half:] * 3


@program
def numpy_keeps_a_lazy_array(xp, data):
    x = xp.array(data) * 2
    before = x + 1
    kept = np.asarray(x)
    x += 1
    yield kept
    middle = x * 1
    kept[1::2] = 0
    yield from (before, middle, x * 1)
    del kept
    x[0] = 4
    yield from (x * 1, before, middle)


@program
def a_part_is_exported(xp, data):
    x = xp.array(data).reshape(-1, 3) + 1
    twin, column = x.copy(), np.asarray(x[::-1, 1])
    column[0] = -1
    x[0] = 9
    yield from (column, x + 0, twin)


@program
def buffers(xp, data):
    x = xp.array(data) + 1
    view = memoryview(x)
    view[2] = 50
    x[1] = 6
    yield from (x + 0, view[1], np.frombuffer(hashlib.sha256(x).digest(), "u1"))
    io.BytesIO(data.tobytes()).readinto(x)
    yield x + 0
    raw = bytearray(data.nbytes)
    y = xp.frombuffer(raw)
    y.fill(7)
    yield np.frombuffer(raw)
    total = y.sum()
    raw[:8] = bytes(8)
    yield from (total, y.sum())
    numbers = array.array("i", range(len(data)))
    xp.asarray(numbers)[1:] += 1
    yield np.array(numbers)


@program
def other_dtypes(xp, data):
    x = xp.array(data) + 1
    bits, earlier = x.view("i8"), x * 1
    bits[::2] = 0
    yield from (x + 0, earlier)
    x *= 2
    yield bits + 0
    z = x.view(complex)
    z *= 2
    z.imag[1:] = 3
    yield x + 0
    del bits, z
    yield x.view("u1")[:16] + 0
    x.view(">f8")[0] = 1
    yield x[:2].copy()


@program
def complex_parts(xp, data):
    z = xp.array(data) * (1 + 2j)
    real, imag = z.real, z.imag
    kept = np.asarray(z)
    real[1:] += 1
    yield from (kept, imag * 1)
    kept[2] = 5j
    yield from (real * 1, imag * 1, imag[2])
    np.asarray(imag)[0] = 8
    yield z * 1


@program
def view_functions_on_numpys_arrays(xp, data):
    grid = data.reshape(-1, 3)
    xp.ravel(grid)[0] = -1
    xp.transpose(grid)[1] = -2
    xp.flip(grid)[0, 0] = -3
    xp.reshape(grid, (3, -1))[1, :2] *= 2
    xp.split(grid, 2)[1][0] += 1
    xp.atleast_3d(grid[::2, ::-2])[1] = 7
    xp.asarray(np.asfortranarray(grid)).T[0] = 6
    xp.asarray(grid.T)[2, 1:] += 1
    xp.asarray(data[4, ...])[...] = 11
    xp.array(grid, copy=False)[3, 1] = 12
    xp.from_dlpack(data)[-2] = 13
    yield data
    wide = xp.broadcast_to(data[:3], (2, 3))
    data[0] = 21
    yield wide + 0


@program
def two_arrays_on_one_memory(xp, data):
    a, b = xp.asarray(data), xp.asarray(data[::-1])
    yield np.array([xp.shares_memory(a, b), xp.shares_memory(a, data), xp.shares_memory(a + 1, data)])
    del data
    a += b
    b[:3] = a[:3] * 2
    yield from (a + 0, b + 0)


@program
def fields_of_records(xp, data):
    for align in (False, True):
        records = np.zeros(len(data), np.dtype([("flag", "u1"), ("value", "f8")], align=align))
        xp.asarray(records["value"])[1:] = 2
        xp.ravel(records["value"])[0] = 1
        yield from (records["value"], xp.ones(len(data)) + records["value"])


@program
def objects_that_wrap_an_array(xp, data):
    x = xp.array(data) + 1
    masked, matrix = xp.ma.array(x), xp.ma.asarray(x)
    masked[0], matrix[1] = -1, -2
    yield x + 0
    x[2] = -3
    yield masked.data
    with np.nditer(x[:6], op_flags=["readwrite"]) as items:
        for item in items:
            item *= 2
    xp.copyto(x[6:9], 4)
    xp.putmask(x, x == 4, 5)
    yield x + 0


@program
def in_a_loop(xp, data):
    x, own = xp.asarray(data[:12]), xp.zeros(12)
    kept = np.asarray(own)
    for step in range(40):
        x[step % 12] += 1
        x[1:] += x[:-1] / 64
        x[2:5] = data[1:4]
        x[[0, 3]] = step
        own += x
        data[5] = kept[1] % 7
        xp.asarray(data)[6] += 1
        xp.ravel(data)[7] += 1
        yield from (x * 2, own.sum(), xp.asarray(data) * 2)
    yield from (data, kept)


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, size):
    for got, wanted in zip(seen(la, PROGRAMS[name], size), seen(np, PROGRAMS[name], size), strict=True):
        assert_same(la.array(got), wanted)


@pytest.mark.parametrize("name", ["writes_reach_numpys_array", "numpy_keeps_a_lazy_array", "other_dtypes"])
def test_programs_on_each_device(name, any_mode):
    for got, wanted in zip(seen(la, PROGRAMS[name], 12), seen(np, PROGRAMS[name], 12), strict=True):
        assert_same(la.array(got), wanted)


def test_a_memory_map(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (100, 100))
    la.asarray(mapped)[...] = 1
    x = la.asarray(mapped)
    del mapped
    x[0] += la.arange(100)
    del x
    assert np.load(tmp_path / "a.npy").sum() == 10_000 + 4950
    frozen = la.asarray(np.load(tmp_path / "a.npy", "r"))
    with pytest.raises(ValueError, match="read-only"):
        frozen[0] = 0
    with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
        frozen.flags.writeable = True
        frozen[0, 0] = 0


def test_memory_of_two_processes(python):
    block = shared_memory.SharedMemory(create=True, size=8 * 10_000)
    try:
        x = la.asarray(np.ndarray(10_000, float, block.buf))
        x[:] = la.arange(10_000)
        before = x * 2
        child = python(f"""
            from multiprocessing import resource_tracker, shared_memory
            block = shared_memory.SharedMemory({block.name!r})
            resource_tracker.unregister(block._name, "shared_memory")
            x = la.frombuffer(block.buf)[:10_000]
            x += 1
            del x
        """)
        assert child.communicate() == ("", "")
        assert_same(before, np.arange(10_000.0) * 2)
        assert_same(x + 0, np.arange(10_000.0) + 1)
        del x
    finally:
        block.close()
        block.unlink()


def checked(action):
    before = la.stats().shared_bytes
    action()
    return la.stats().shared_bytes - before


def test_memory_is_private_once_nobody_else_holds_it():
    data = np.ones(10_000)
    x, view = la.asarray(data), data[5:]
    del data
    assert checked(lambda: x + 1) == x.nbytes
    del view
    assert checked(lambda: x + 1) == 0
    kept = np.asarray(x)[1:]
    assert checked(lambda: x + 1) == x.nbytes
    y = la.asarray(kept).view("i8")
    kept = x = None
    assert checked(lambda: y + 1) == 0
    y += 1
    assert not y.evaluated
    constant = bytes(y.nbytes)
    frozen = y.numpy()
    assert checked(lambda: la.frombuffer(constant) + la.asarray(frozen)) == 0


def test_a_weak_reference_keeps_memory_shared():
    data = np.zeros(10_000)
    x, reference = la.asarray(data), weakref.ref(data)
    del data
    y = x + 1
    reference()[:] = 5
    assert_same(y, np.ones(10_000))


def test_reads_fuse_and_have_one_snapshot():
    data = np.arange(100_000.0)
    x = la.asarray(data)
    y = x[1:] * x[:-1] + data[0]
    plan = la.plan(y)
    assert [step.kind for step in plan.steps] == ["kernel"] and len(plan.steps[0].inputs) == 1
    assert "781.2 KiB copied from shared memory" in str(plan)
    with la.profile() as profile:
        x + 1
    assert profile.lines[0].transfer > 0


def test_a_small_part_or_a_reduction_copies_no_more():
    data = np.arange(1_000_000.0)
    x = la.asarray(data)
    assert checked(lambda: x[10:20] + 1) == 80
    assert checked(lambda: (x[[1, 2]], x.sum(), x @ x, la.max(data), x[5])) == 0
    assert checked(lambda: x.__setitem__([1, 2], 0)) == 0


def test_an_overwritten_snapshot_is_not_used_again():
    data = np.zeros(100_000)
    x = la.asarray(data)
    for step in range(5):
        y = x + 1
        x[...] = y
        z = x * 1
        y *= 2
        y.eval()
        assert_same(z, np.full(100_000, step + 1.0))


@pytest.mark.parametrize("size", SIZES)
def test_borrow(size):
    data = np.arange(size, dtype=float)
    data.flags.writeable = size == 12
    x = la.borrow(data)
    assert np.shares_memory(x.numpy(), data) and checked(lambda: (x * x).eval()) == 0
    x += 1
    x[0] = 9
    np.asarray(la.borrow(data))[:] = 0
    assert_same(x[:2], np.array([9.0, 2]))
    np.testing.assert_array_equal(data, np.arange(size, dtype=float))


def test_numpy_never_changes():
    data = np.zeros(5)
    x = la.asarray(data)
    frozen, copied = x.numpy(), pickle.loads(pickle.dumps(x, 5))
    x[0] = data[1] = 1
    assert not frozen.any() and not frozen.flags.writeable
    own = la.zeros(5).eval()
    frozen = own.numpy()
    np.asarray(own)[:] = 1
    copied += 1
    assert not frozen.any() and own.all() and copied.sum() == 5


def test_copy_false_refuses_a_copy():
    for given, options in [([1, 2], {}), (np.ones(2), {"dtype": "f4"}), (np.ones((2, 2)), {"order": "F"})]:
        with pytest.raises(ValueError, match="copy"):
            la.asarray(given, copy=False, **options)


def test_an_address_stays_good():
    x = la.zeros(10_000)
    first = ctypes.c_double.from_address(x.ctypes.data)
    gc.collect()
    x += 1
    y = x * 2
    first.value += 4
    assert (x[0], y[0]) == (5, 2)


def test_a_library_that_keeps_an_array():
    path = pytest.importorskip("matplotlib.path")
    vertices = la.zeros((3, 2))
    outline = path.Path(vertices)
    vertices += 1
    np.testing.assert_array_equal(outline.vertices, np.ones((3, 2)))


def test_a_part_of_what_is_too_large_to_hold_is_read_only():
    part = np.asarray(la.arange(1 << 50)[5:8])
    assert part.tolist() == [5, 6, 7] and not part.flags.writeable


def test_ctrl_c_is_not_lost_in_numpys_asarray(monkeypatch):
    from lazyarr.graph import sharing

    def interrupted(roots):
        monkeypatch.undo()
        raise KeyboardInterrupt

    x = la.ones(10_000) + 1
    monkeypatch.setattr(sharing, "evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        np.asarray(x)
    assert np.asarray(x).sum() == 20_000


def test_grad_sees_data_as_it_was_and_refuses_to_write_to_it():
    data = np.arange(3.0)
    x = la.asarray(data)

    def loss(w):
        total = (w * x).sum()
        data[:] = 0
        return total

    assert_same(la.grad(loss)(la.ones(3)), np.arange(3.0))

    def through_a_buffer(w):
        x[:] = w
        return x.sum()

    with pytest.raises(TypeError, match="shares"):
        la.grad(through_a_buffer)(la.ones(3))


def test_threads_write_while_another_exports():
    x, rounds = la.zeros((2, 5000)), 200

    def add(row):
        for _ in range(rounds):
            x[row] += 1

    threads = [threading.Thread(target=add, args=(row,)) for row in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        np.asarray(x).sum()
    assert_same(x, np.full((2, 5000), float(rounds)))


@pytest.mark.parametrize("shape", [(9,), (9, 2), (3000, 2, 3)])
@pytest.mark.parametrize(
    "shuffle",
    [
        lambda x: (np.random.seed(3), np.random.shuffle(x)),
        lambda x: np.random.RandomState(3).shuffle(x=x[::-1]),
        lambda x: np.random.default_rng(3).shuffle(x),
        lambda x: np.random.default_rng(3).shuffle(x.T, axis=-1),
    ],
)
def test_numpys_own_shuffles_permute_a_lazy_array(shuffle, shape):
    data = np.arange(np.prod(shape), dtype=float).reshape(shape)
    x = la.array(data) + 0
    earlier, original = x * 1, data.copy()
    shuffle(x)
    shuffle(data)
    assert_same(x, data)
    assert_same(earlier, original)


def test_shared_memory_is_not_resized_away():
    x = la.arange(4.0)
    held = np.asarray(x)
    with pytest.raises(ValueError, match="shares"):
        x.resize(6)
    del held
    x.resize(6)
    assert x.tolist() == [0, 1, 2, 3, 0, 0]


def test_an_unchanged_array_has_one_snapshot_however_many_others_are_read():
    held = [np.full(5000, float(number)) for number in range(600)]
    first, second = ([la.asarray(each) + 1 for each in held] for _ in range(2))
    assert all(a._cell.node.parents[0] is b._cell.node.parents[0] for a, b in zip(first, second, strict=True))


def test_a_caught_failure_to_give_a_buffer_is_forgotten_even_without_its_traceback():
    with pytest.raises(MemoryError) as caught:
        memoryview(la.zeros((2**24, 2**24)) + la.ones(2**24))
    caught.value.with_traceback(None)  # as unittest's assertRaises does
    assert la.ones(3).__array__().tolist() == [1, 1, 1]
