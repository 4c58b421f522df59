"""The OpenCL device's own kernels, the limits of real hardware, set-up, threads and forks."""

import inspect
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from hardware import device_named, first_hardware, reporting, rewritten
from support import DTYPES, assert_same, check, counting, kinds, normal, output_of, sample

import lazyarr as la
from lazyarr.devices import opencl, registry
from lazyarr.devices.codegen.maths import EMITTERS
from lazyarr.devices.codegen.values import Variable
from lazyarr.devices.opencl import c, flat, launcher, queue, scatter, schedule

pytestmark = pytest.mark.kernels

TWELVE = "print(int((la.arange(4) * 2).sum().eval(device='opencl')))"
SHAPES = pytest.mark.parametrize("is_processor", [True, False], ids=["processor", "gpu"])


@pytest.fixture
def launches(monkeypatch):
    """What each dispatch asked of the device."""
    seen, launch = [], queue.Queue.launch

    def recording(self, built, words, buffers, local_bytes, items, group):
        argument_bytes = (len(words) if built.words_by_value else 8) + 8 * (1 + len(buffers))
        seen.append(SimpleNamespace(argument_bytes=argument_bytes, local_bytes=local_bytes, items=items, group=group))
        launch(self, built, words, buffers, local_bytes, items, group)

    monkeypatch.setattr(queue.Queue, "launch", recording)
    return seen


def on_device(device, function, *arrays, rtol=0.0):
    with la.use_device(device), counting() as counts:
        check(function, *arrays, rtol=rtol)
    assert counts.kernels_launched
    assert not counts.host_steps


def folds(xp, x):
    return (xp.arange(4) * 2).sum(), x.sum(0), x.argmax(1), x - x.max(1, keepdims=True), x @ x.T


# Kernels.


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_each_dtype(dtype, either_shape):
    a, b = (sample(shape, seed=1) * (sample(shape) > 4) * 13 for shape in ((9, 21), (21, 11)))  # sparse, and it wraps
    check(lambda xp, a, b: (a @ b, a @ b[:, 0]), *(abs(each).astype(dtype) for each in (a, b)))


def products(xp, a, b):
    pairs = (a, b), (xp.copy(a, "F"), xp.copy(b, "F")), (a[..., ::-1], xp.ones(b.shape))
    return tuple(xp.copy(x @ y + 0, "C") for x, y in pairs)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((70, 37), (37, 131)),
        ((2, 1, 6, 5), (3, 5, 7)),
        ((5, 600), (600, 6)),  # one tile, so the inner axis is cut
        ((6, 1), (1, 6)),
        ((50, 3, 3), (50, 3, 3)),
        ((3, 40), (40, 90)),
        ((90, 40), (40, 2)),
    ],
)
def test_products_of_each_shape_and_layout(left, right, either_shape, launches):
    with counting() as counts:
        check(products, sample(left), sample(right, seed=1))
    assert len(launches) >= counts.kernels_launched + 3
    assert not counts.host_steps


def test_a_product_of_vectors_is_one_fused_kernel(either_shape, launches):
    with counting() as counts:
        check(products, sample((700,)), sample((700,), seed=1))
    assert (len(launches), counts.kernels_launched, counts.host_steps) == (3, 3, 0)


def test_a_product_spreads_nan_no_further_than_numpy(either_shape):
    a, b = sample((7, 9)), sample((9, 6), seed=1)
    a[2, 8], b[0, 5] = np.inf, np.nan
    check(lambda xp, a, b: a @ b + 0, a, b)


@pytest.mark.large
def test_a_long_float32_product_is_accurate(either_shape):
    a = abs(normal((6, 200_000), "float32"))
    assert_same(la.array(a) @ la.array(a).T, (a.astype(float) @ a.T).astype("float32"), rtol=3e-6)


@pytest.mark.parametrize("keys", [scatter.KEYS, 70])
@pytest.mark.parametrize("table_bytes", [schedule.PARTIALS_BYTES, 1024])
def test_the_last_write_to_an_element_stays(keys, table_bytes, either_shape, monkeypatch):
    def write(xp, line, rows):
        line[::-1][indices] = xp.arange(count)
        rows[1:, indices % 50] = xp.arange(count) + xp.arange(3)[:, None]
        return line, rows

    monkeypatch.setattr(scatter, "KEYS", keys)
    monkeypatch.setattr(schedule, "PARTIALS_BYTES", table_bytes)
    count = 500
    indices = np.random.default_rng(0).integers(-150, 150, count)
    check(write, sample(150), sample((4, 50), "int16"))


def test_long_work_is_cut_into_dispatches(either_shape, launches, monkeypatch):
    monkeypatch.setattr(schedule, "DISPATCH_COST", 100)
    monkeypatch.setattr(flat, "ITEMS_PER_UNIT", 16)
    is_processor = registry.get(registry.current()).limits.is_processor
    with la.use_device(reporting(is_processor=is_processor, compute_units=2)), counting() as counts:
        check(lambda xp, x: (x + 1, *folds(xp, x)), sample((150, 33)))
    assert len(launches) > 3 * counts.kernels_launched


def test_flat_positions_are_divided_exactly():
    rng = np.random.default_rng(0)
    kernel = SimpleNamespace(outer=2, passes=())
    for extent in [2, 3, 5, 7, 641, 2**31 - 1, 2**31, 2**32 + 1, 2**62 + 1, *rng.integers(2, 2**40, 50).tolist()]:
        _, factor, shift = flat.divisors(kernel, (9, extent))
        assert -(2**63) <= factor < 2**63
        last = (2**63 - 1) // extent * extent
        for position in (0, extent - 1, extent, last - 1, last, 2**63 - 1):
            assert position * (factor % 2**64) >> 64 >> shift == position // extent


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["map", None, 0, 1])
def test_neighbouring_work_items_read_neighbouring_elements(axis, monkeypatch):
    """One operation is made to give the number of the work-item that runs it, and is stored as a side result."""
    monkeypatch.setitem(EMITTERS, "invert", lambda x: x.function.work_item("global_id") + x)
    device = reporting(is_processor=False, compute_units=3)  # a device of its own, which keeps these kernels
    readers = ~la.zeros((40, 512), int).to_device(device).eval()
    results = [readers] if axis == "map" else [readers, readers.sum(axis)]
    assert kinds(results) == ["kernel"]
    la.eval(results)
    assert np.all(np.diff(readers.numpy().reshape(-1, 32)) == 1)


@pytest.mark.parametrize(
    ("row", "team", "barriers"), [(7, 8, 1), (20, 8, 1), (128, 8, 1), (500, 32, 2), (4000, 256, 3)]
)
def test_a_short_row_is_read_by_neighbours_who_meet_at_few_barriers(row, team, barriers, monkeypatch):
    """Two operations are made to give the number of their work-item, and how many barriers it has passed."""
    start, barrier = c.CFunction.__init__, c.CFunction.barrier

    def starting(self, *args):
        start(self, *args)
        self.passed = Variable(self.index(0))

    monkeypatch.setattr(c.CFunction, "__init__", starting)
    monkeypatch.setattr(c.CFunction, "barrier", lambda self: barrier(self) or self.passed.set(self.passed.get() + 1))
    monkeypatch.setitem(EMITTERS, "invert", lambda x: x.function.work_item("global_id") + x)
    monkeypatch.setitem(EMITTERS, "negative", lambda x: x.function.passed.get())
    readers = ~la.zeros((9, row), int).to_device(reporting(is_processor=False, compute_units=12)).eval()
    results = [readers, -readers.sum(1)]
    assert kinds(results) == ["kernel"]
    la.eval(results)
    assert_same(readers, np.arange(9)[:, None] * team + np.arange(row) % team)
    assert_same(results[1], np.full(9, barriers))


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((9000,), 0), ((300, 4), 1), ((40, 64), 1), ((640, 2), 0), ((70, 64), 0)])
@pytest.mark.parametrize("access", ["reads", "writes"])
def test_neighbouring_work_items_take_neighbouring_elements_of_a_scan(access, shape, axis):
    """The kernel is made to read the number of the work-item in the place of each -1, or to write that number."""
    edits = {
        "reads": (r"in\[place\]", r"(~\g<0> ? \g<0> : get_global_id(0))"),
        "writes": (r"(out\[place\] =) [\w\[\]]+", r"\1 get_global_id(0)"),
    }
    device = rewritten(access, partial(re.sub, *edits[access]), is_processor=False)
    sums = la.array(np.full(shape, -1), device=device).cumsum(axis).numpy()
    items = (np.diff(sums, axis=axis, prepend=0) if access == "reads" else sums).ravel()
    assert np.all(np.diff(items[: items.size // 32 * 32].reshape(-1, 32)) == 1)


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{}, {"group_size": 12}, {"local_bytes": 8}])
def test_scans_that_are_staged_in_local_memory(limits, monkeypatch):
    def scans(xp, x):
        views = x, x[:2000].reshape(-1, 5), x[:1800].reshape(2, -1, 3), x[:2139].reshape(-1, 31), x.reshape(-1, 33)
        return tuple(each.cumsum(axis) for each in views for axis in range(each.ndim))

    monkeypatch.setattr(flat, "ITEMS_PER_UNIT", 16)  # so that a run is several times the depth,
    monkeypatch.setattr(schedule, "DISPATCH_COST", 100)  # and there are several dispatches
    with la.use_device(reporting(is_processor=False, compute_units=2, **limits)), counting() as counts:
        for dtype in ("float32", "complex128"):
            check(scans, sample(2310, dtype))
    assert not counts.host_steps


def test_a_work_group_reads_whole_runs_of_a_transposed_operand(monkeypatch):
    monkeypatch.setitem(EMITTERS, "bitwise_xor", lambda a, b: a.function.work_item("group_id") + a + b)
    x = la.zeros((128, 128), int).to_device(reporting(is_processor=False, compute_units=3)).eval()
    groups = (x ^ x.T).numpy()
    assert groups.max() > 0
    for readers in (groups, groups.T):
        assert np.all(np.diff(readers.reshape(-1, 16)) == 0)


@pytest.mark.parametrize("shape", [(5, 300), (300, 5), (33, 47), (6, 17, 19)])
def test_maps_with_a_transposed_operand(shape, either_shape):
    check(lambda xp, a, b: (a + b.T, xp.copy(a.swapaxes(-1, -2), "C")), sample(shape), sample(shape[::-1], seed=1))


# Limits.


@SHAPES
@pytest.mark.parametrize("argument_bytes", [56, 1024])
@pytest.mark.long
def test_the_limit_on_arguments(argument_bytes, is_processor, launches):  # mlx#1880
    def many(xp, *arrays):
        total = reduce(xp.add, [x[::-1] * n for n, x in enumerate(arrays)])
        return xp.where(arrays[0], total, arrays[1]), *(total + x for x in arrays[:6])

    device = reporting(argument_bytes=argument_bytes, is_processor=is_processor)
    on_device(device, many, *(sample(9, seed=seed) for seed in range(argument_bytes // 7)))
    on_device(device, folds, sample((6, 7)))
    assert argument_bytes * 0.5 < max(each.argument_bytes for each in launches) <= argument_bytes


def test_too_few_arguments_for_any_kernel_is_an_error_that_names_the_limit():
    with pytest.raises(RuntimeError, match=r"56 bytes.*takes 48.*MAX_PARAMETER_SIZE"):
        la.use_device(reporting(argument_bytes=48))


@SHAPES
@pytest.mark.parametrize("group_size", [1, 12])
@pytest.mark.long
def test_the_limit_on_work_groups(group_size, is_processor, launches):  # futhark#1708
    on_device(reporting(group_size=group_size, is_processor=is_processor), folds, sample((40, 70)))
    assert max(each.group for each in launches) <= group_size


@pytest.mark.slow
def test_a_kernel_may_allow_a_smaller_work_group_than_its_device(launches, monkeypatch):
    info, query = cl.Kernel.get_work_group_info, cl.kernel_work_group_info.WORK_GROUP_SIZE
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *args: 24 if args[1] == query else info(*args))
    on_device(reporting(is_processor=False, compute_units=5), folds, sample((40, 70)))
    assert max(each.group for each in launches) == 16


@pytest.mark.slow
def test_a_convolution_is_built_again_with_smaller_tiles_if_its_kernel_asks(launches, monkeypatch):
    info, query = cl.Kernel.get_work_group_info, cl.kernel_work_group_info.WORK_GROUP_SIZE
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *args: 100 if args[1] == query else info(*args))
    x, w = sample((1, 40, 6), "float32"), sample((2, 6, 5), "float32", 1)
    y = la.nn.conv(la.array(x, device=reporting(is_processor=False, compute_units=6)), w, padding=0, algorithm="direct")
    with counting() as counts:
        assert_same(y, x[:, :-1] @ w[0] + x[:, 1:] @ w[1])
    assert (counts.kernels_compiled, [each.group for each in launches]) == (2, [64])


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("local_bytes", [8, 700])
def test_the_limit_on_local_memory(local_bytes, is_processor, launches):
    on_device(reporting(local_bytes=local_bytes, is_processor=is_processor), folds, sample((40, 70)))
    assert max(each.local_bytes for each in launches) <= local_bytes


@pytest.mark.slow
@SHAPES
def test_workspaces_fit_the_largest_allocation(is_processor):
    def program(xp, x):
        e = xp.sqrt(abs(x[:5]) + 1) ** 2 // 1
        x[np.arange(2000) % 5, 1] = 3
        return x.sum(0), x.argmax(), e - e.max(1, keepdims=True)

    data = sample((5, 2000), "int8")
    on_device(reporting(allocation_bytes=80_000, is_processor=is_processor), lambda xp, x: program(xp, x * 1.0), data)


def test_an_array_over_the_largest_allocation_is_an_error_that_names_the_limit():  # arrayfire-python#150
    x = la.array(sample(3), device=reporting(allocation_bytes=16))
    y, line = x * 2, inspect.currentframe().f_lineno
    with pytest.raises(MemoryError, match=r"24 bytes .* 16 bytes \(CL_DEVICE_MAX_MEM_ALLOC_SIZE\)"):
        y.eval()
    with pytest.raises(MemoryError, match=rf"MAX_MEM_ALLOC_SIZE.*test_opencl.py:{line + 4}"):
        la.arange(3, device=x.device).eval()
    assert (la.arange(2, device=x.device) + 1).tolist() == [1, 2]
    assert_same(y.eval(device="cpu"), sample(3) * 2)


def test_a_device_that_runs_out_of_memory_raises_memory_error_and_loses_nothing(monkeypatch):
    def refuse(nbytes):
        raise cl.MemoryError(cl._cl._ErrorRecord("clCreateBuffer", cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, ""))

    y = la.array(sample(5000), device=device_named("opencl")) + 1
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="on the device"):
        la.devices.empty_pool()
        patch.setattr(registry.get("opencl").queue, "_allocator", refuse)
        y.eval()
    assert_same(y, sample(5000) + 1)


@pytest.mark.parametrize("in_place", [False, True])
def test_after_a_kernel_fails_no_value_is_trusted(in_place, monkeypatch):
    def fail():
        raise cl.RuntimeError(cl._cl._ErrorRecord("clWaitForEvents", cl.status_code.OUT_OF_RESOURCES, ""))

    x = (la.array(sample(9), device=reporting(compute_units=20 + in_place)) + 0).eval()
    safe, y = x.numpy().copy(), x * 2
    if in_place:
        del x
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="the device failed"):
        patch.setattr(cl, "enqueue_nd_range_kernel", lambda *args: SimpleNamespace(wait=fail))
        y.eval()
    with pytest.raises(RuntimeError, match="the device failed"):
        y.numpy()
    if not in_place:
        assert_same(y.eval(device="cpu"), safe * 2)


def test_registering_a_device_again_keeps_its_arrays_usable():
    arrays = []
    for _ in range(2):
        la.devices.register("again", lambda: opencl.OpenCLDevice(first_hardware(), "again"))
        arrays.append((la.array(sample(9), device="again") + 1).eval())
    assert_same(arrays[0] + arrays[1], sample(9) * 2 + 2)


@SHAPES
def test_without_float64_its_operations_are_visible_host_steps(is_processor):  # bohrium#202
    device, data = reporting(float64=False, is_processor=is_processor), normal((9, 9))
    x = la.array(data, device=device)
    y = (x @ x + 0.1).astype("float32") * 2
    assert kinds(y) == ["host", "host", "host", "transfer", "kernel"]
    assert "the device has no kernel for it" in str(la.plan(y))
    with counting() as counts:
        assert_same(y, (data @ data + 0.1).astype("float32") * 2)
    assert counts.host_steps == 3
    with la.use_device(device):
        check(lambda xp, x: (xp.concatenate([x[1:] / 3, x[[0, 0]]]), x.mean(0)), sample((5, 4), "int32"))


@SHAPES
def test_no_other_dtype_puts_a_double_in_a_kernel(is_processor):  # pyopencl#77
    device = reporting(float64=False, exact_division=True, is_processor=is_processor)  # nothing is built
    functions = [f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature and f is not np.isnat]
    checked = 0
    for function in functions:
        for dtype in map(np.dtype, ("int32", "uint64", "float32")):
            try:
                types = function.resolve_dtypes((*[dtype] * function.nin, *[None] * function.nout))
            except TypeError:
                continue
            if np.dtype(float) not in types:
                y = getattr(la, function.__name__)(*[la.arange(9).astype(dtype)] * function.nin)
                (step,) = la.plan(y, device=device).steps
                assert not re.search(r"double|p[+-]\d+\b", launcher.source(step.work, registry.get(device).limits).text)
                checked += 1
    assert checked > 150


# Set-up.


def fake(name, kind, unified=True, **others):
    reports = {"available": True, "compiler_available": True, "endian_little": True, "profile": "FULL_PROFILE"}
    reports |= {"version": "OpenCL 3.0", "native_vector_width_float": 8}
    return SimpleNamespace(name=name, type=kind, host_unified_memory=unified, extensions="", **reports | others)


def test_a_gpu_comes_first(monkeypatch):
    cpu, gpu = cl.device_type.CPU, cl.device_type.GPU
    platforms = [
        [fake("processor", cpu)],
        [fake("integrated", gpu), fake("without int64", gpu, profile="EMBEDDED_PROFILE")],
        [fake("busy", gpu, False, available=False), fake("discrete", gpu, False)],
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=each.copy) for each in platforms])
    assert [hardware.name for hardware in opencl.all_hardware()] == ["discrete", "integrated", "processor"]


def test_devices_are_numbered():
    hardware = first_hardware()
    assert registry.get("opencl") is registry.get("opencl:0")
    with pytest.raises(ValueError, match=rf"'opencl:99'.*'opencl:0' \({re.escape(hardware.name.strip())}\)"):
        la.ones(3, device="opencl:99")


@pytest.mark.large
def test_a_second_device(python):
    if "Portable" not in first_hardware().platform.name:
        pytest.skip("only PoCL makes a second device on request")
    script = """
        x = (la.arange(4, device="opencl") * 2).eval()
        y = x.to_device("opencl:1").sum()
        print(*(step.runs_in for step in la.plan(y).steps), int(y))
    """
    assert output_of(python(script, POCL_DEVICES="pthread basic")) == ["host", "opencl:1", "opencl:1", "12"]


@pytest.mark.large
def test_with_no_platform_the_error_says_what_to_install_and_the_cpu_works(python):
    script = """
        import pyopencl as cl

        def get_platforms():
            raise cl.LogicError(cl._cl._ErrorRecord("clGetPlatformIDs", cl.status_code.PLATFORM_NOT_FOUND_KHR, ""))

        cl.get_platforms = get_platforms
        y = (la.arange(4) * 2).sum()
        try:
            y.eval(device="opencl")
        except RuntimeError as error:
            print("pyopencl[pocl]" in str(error), "driver" in str(error), int(y))
    """
    assert output_of(python(script)) == ["True", "True", "12"]


@pytest.mark.parametrize(("target", "lanes"), [("generic", 8), ("generic", 16), ("znver3", 16)])
def test_a_pocl_that_cannot_compile_for_the_processor_is_passed_over(target, lanes, monkeypatch):  # pocl#1049
    class PoCL:
        def __init__(self, target, lanes):
            self.version = f"OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-{target}"
            self.native_vector_width_float = lanes

        def __getattr__(self, name):
            return getattr(hardware, name)

    hardware, offered = first_hardware(), [PoCL(target, lanes)]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: offered)])
    with pytest.raises(RuntimeError, match=r"older than the processor.*conda-forge"):
        opencl.all_hardware()
    offered += [PoCL("znver3", 8), PoCL("skylake-avx512", 16)]
    assert opencl.all_hardware() == offered[1:]


def test_a_missing_linker_is_an_error_and_not_the_end_of_the_process(monkeypatch):
    if "PoCL 3.0" not in first_hardware().platform.version:
        pytest.skip("other drivers bring their own")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="binutils"):
        la.use_device(reporting(compute_units=11))


def test_the_users_build_options_do_not_relax_the_maths(monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-cl-fast-relaxed-math -Dsqrt=exp")
    big = np.float32(1e20)
    on_device(reporting(compute_units=7), lambda xp, x: (xp.isnan(x / x), xp.sqrt(x) + big - big), np.float32([0, 4]))


# Threads and processes.


def test_threads_launch_the_same_kernels_at_once(either_shape):  # numexpr#569
    def work(n):
        x = la.array(sample((9, 5 + n), seed=n), device=device)
        want = sample((9, 5 + n), seed=n) * n
        assert_same((x * n).sum(1), want.sum(1))
        assert_same((x * n) @ x.T + 0, want @ sample((9, 5 + n), seed=n).T + 0)

    device, interval = registry.current(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(24)))
    finally:
        sys.setswitchinterval(interval)


def test_the_cache_of_built_kernels_is_bounded(monkeypatch):
    monkeypatch.setattr(queue, "MAX_BUILT", 2)
    device = reporting(compute_units=9)
    for count in (1, 2, 3, 1):
        assert sum([la.arange(5, device=device)] * count).tolist() == [n * count for n in range(5)]
    assert len(registry.get(device).queue._built) == 2


@pytest.mark.slow
@pytest.mark.large
def test_processes_share_the_drivers_cold_cache(python, tmp_path):  # pocl#1480
    first_hardware()
    processes = [python(TWELVE, POCL_CACHE_DIR=str(tmp_path / "pocl")) for _ in range(4)]
    assert [output_of(process) for process in processes] == [["12"]] * 4


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize(
    ("before", "in_child"),
    [
        ("pass", "12"),
        ("x = (la.arange(1e5) + 1).eval(device='opencl'); (x + 1).eval()", "spawn"),
        # NVIDIA's driver crashes a child that releases the program's own context, so that one is never freed.
        ("import ctypes as c, pyopencl as cl; c.pythonapi.Py_IncRef(c.py_object(cl.create_some_context(0)))", "spawn"),
    ],
)
def test_a_forked_child_gets_a_result_or_a_clear_error(before, in_child, python):  # pyopencl#156
    first_hardware()
    script = f"""
        import os, sys, warnings
        warnings.simplefilter("ignore")
        x = la.ones(3)
        {before}
        if os.fork():
            print(os.wait()[1])
            {TWELVE}
            sys.exit()
        try:
            x.numpy()
            {TWELVE}
        except RuntimeError as error:
            print("spawn" if "fork" in str(error) and "'spawn'" in str(error) else error)
        del x
        la.devices.empty_pool()
        print(int((la.arange(4) * 2).sum()))
    """
    assert output_of(python(script)) == [in_child, "12", "0", "12"]


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize(
    "endless", ["la.sin(la.arange(1e13)).sum()", "(big := la.ones((20_000, 20_000), 'int8')) @ big"]
)
def test_ctrl_c_stops_a_long_eval(endless, python):
    if not opencl.limits_of(first_hardware()).is_processor and "@" in endless:
        pytest.skip("a GPU is done too soon")
    script = f"""
        from lazyarr.devices.opencl.queue import Queue

        def announcing(*args, launch=Queue.launch):
            Queue.launch = launch
            launch(*args)
            print("started", flush=True)

        Queue.launch = announcing
        try:
            ({endless}).eval(device="opencl")
        except KeyboardInterrupt:
            {TWELVE}
    """
    process = python(script)
    try:
        assert process.stdout.readline() == "started\n"
        time.sleep(1)
        os.kill(process.pid, signal.SIGINT)
        assert output_of(process, timeout=60) == ["12"]
    finally:
        process.kill()
