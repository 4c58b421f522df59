"""Adding a device, and choosing one."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor

import grid_device
import numpy as np
import pytest
from support import assert_same, counting, kinds, output_of, sample

import lazyarr as la
from lazyarr.devices import registry
from lazyarr.devices.cpu import CPUDevice

pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    for name in ("_factories", "_opened", "_owners"):
        monkeypatch.setattr(registry, name, getattr(registry, name).copy())


def test_the_example_runs_as_a_script(capsys):
    runpy.run_path(grid_device.__file__, run_name="__main__")
    assert "host -> grid" in capsys.readouterr().out


def test_a_routine_that_a_device_lacks_is_a_visible_host_step():
    la.devices.register("grid", grid_device.GridDevice)
    x = la.array(sample((9, 9)), device="grid").eval()
    y = (x + 1) @ x * 2
    assert kinds(y) == ["kernel", "transfer", "host", "transfer", "kernel"]
    with counting() as counts:
        assert_same(y, (sample((9, 9)) + 1) @ sample((9, 9)) * 2)
    assert (counts.kernels_launched, counts.host_steps, counts.bytes_transferred) == (2, 1, 3 * x.nbytes)


def test_a_factory_is_called_once_and_may_take_a_number():
    calls = []
    la.devices.register("many", lambda number=0: calls.append(number) or CPUDevice())
    la.devices.register("one", CPUDevice)
    assert not calls
    for name in ("many", "many:3", "many:3", "one"):
        assert (la.ones(3, device=name) + 1).tolist() == [2, 2, 2]
    assert calls == [0, 3]
    for name in ("one:1", "many:x", "many:-1", "many:", ":1"):
        with pytest.raises(ValueError, match=f"no device is named '{name}'.*'many', 'one'"):
            la.use_device(name)


def test_a_bad_registration_is_named():
    with pytest.raises(TypeError, match="register"):
        la.devices.register("instance", CPUDevice())
    la.devices.register("text", str)
    with pytest.raises(TypeError, match=r"'text'.*not a Device"):
        la.use_device("text")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"dtypes": {np.dtype("f8")}}, "frozensets"),
        ({"dtypes": frozenset({np.float64})}, "numpy.dtype"),
        ({"lacks": frozenset({("add", np.float64)})}, "numpy.dtype"),
        ({"max_buffers": 3}, "at least 4"),
    ],
)
def test_a_mistake_in_the_capabilities_is_named(mistake, message):
    la.devices.register(
        "mine", type("Mine", (CPUDevice,), {"capabilities": CPUDevice.capabilities._replace(**mistake)})
    )
    with pytest.raises(TypeError, match=f"'mine'.*{message}"):
        la.use_device("mine")


def test_an_installed_package_adds_a_device_through_its_entry_point(python, tmp_path):
    metadata = tmp_path / "site" / "grids-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: grids\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[lazyarr.devices]\ngrid = grids:GridDevice\nbroken = absent:Device\n")
    with open(grid_device.__file__) as example:
        (tmp_path / "site" / "grids.py").write_text(example.read())
    script = """
        print(int((la.arange(4) * 2).sum()), la.stats().kernels_launched, la.stats().bytes_transferred)
        try:
            la.use_device("tpu")
        except ValueError as error:
            print("'broken'" in str(error))
    """
    process = python(script, PYTHONPATH=str(tmp_path / "site"), LAZYARR_DEVICE="grid")
    assert output_of(process) == ["12", "1", "8", "True"]


def test_a_device_may_be_registered_while_another_is_opening():
    def factory():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(la.devices.register, "other", CPUDevice).result(timeout=30)
        return CPUDevice()

    la.devices.register("slow", factory)
    assert la.ones(3, device="slow").to_device("other").device == "other"


def test_each_thread_and_task_has_its_own_device():
    la.devices.register("grid", grid_device.GridDevice)
    names = ["cpu", "numpy", "grid"]

    async def task(name):
        with la.use_device(name):
            await asyncio.sleep(0)  # the others choose theirs meanwhile
            with ThreadPoolExecutor(1) as thread:
                assert thread.submit(lambda: la.ones(3).device).result() in ("cpu", name)
            return la.plan(la.array(np.ones(3)) + 1).device

    async def together():
        return await asyncio.gather(*map(task, names))

    assert asyncio.run(together()) == names
    assert la.ones(3).device == "cpu"
