"""The package and the demo."""

import shutil
import subprocess
import sys
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from hardware import device_named
from support import ROOT, counting, output_of

import lazyarr as la
from lazyarr.devices.codegen import complex_maths
from lazyarr.devices.codegen.emit import EMITTERS
from lazyarr.scheduler.operations import OPERATIONS


def test_kernels_have_every_operation():
    assert {*EMITTERS, *complex_maths.emitters(EMITTERS), "cast"} == set(OPERATIONS)


def test_numpys_dtype_names_and_constants_are_numpys():
    for name in ("bool", "int8", "uint64", "intp", "float32", "double", "pi", "e", "inf", "newaxis", "finfo"):
        assert getattr(la, name) is getattr(np, name)
    assert all(hasattr(la, name) for name in la.__all__)


def test_no_module_hides_one_of_numpys_names():
    modules = {path.stem for path in (ROOT / "lazyarr").iterdir()}
    assert modules & set(np.__all__) == {"core", "fft", "linalg", "random"}
    with pytest.warns(DeprecationWarning):
        assert la.core.fromnumeric.take is np.take


@pytest.mark.long
def test_the_wheel_runs_the_demo_outside_the_checkout(python, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.so")
    )
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        tops = {"lazyarr", "lazyarr_xarray.py"}
        assert {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name} == tops
        assert {"lazyarr/py.typed", "lazyarr/devices/opencl/matmul.cl"} <= set(wheel.namelist())
        assert {"compiled.pyi", "compiled" + EXTENSION_SUFFIXES[0]} <= {Path(name).name for name in wheel.namelist()}
        wheel.extractall(tmp_path / "site")
    shutil.copy(ROOT / "examples" / "photograph.py", tmp_path)
    script = f"""
        import photograph
        photograph.main([])
        assert la.devices.cpu.__file__.startswith({str(tmp_path / "site")!r})
        assert la.stats().kernels_launched and not la.stats().host_steps
    """
    assert "agree" in output_of(python(script, PYTHONPATH=str(tmp_path / "site"), LAZYARR_JIT=""))
    assert iio.imread(tmp_path / "demo.png").std() > 10


def test_the_demo_runs_on_opencl_with_one_upload_and_one_download(default_mode, monkeypatch, tmp_path, capsys):
    import photograph

    image, moves = np.random.default_rng(0).integers(0, 255, (90, 120, 3), "uint8"), []
    device = la.devices.registry.get(device_named("opencl"))
    for name in ("upload", "download"):
        move = getattr(device, name)
        monkeypatch.setattr(device, name, lambda *args, move=move: moves.append(move.__name__) or move(*args))
    with counting() as counts:
        picture = photograph.develop(la, la.array(image, device="opencl")).numpy()
    assert moves == ["upload", "download"]
    assert (counts.bytes_transferred, counts.host_steps) == (image.nbytes + picture.nbytes, 0)
    assert abs(picture.astype(int) - photograph.develop(np, image)).max() <= 1
    iio.imwrite(tmp_path / "in.png", image)
    photograph.main([str(tmp_path / "in.png"), "--device", "opencl", "--output", str(tmp_path / "out.png")])
    assert f"moved {counts.bytes_transferred:,} bytes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("grey.png", (90, 120), "uint8"),
        ("deep.png", (90, 120), "uint16"),
        ("alpha.png", (90, 120, 4), "uint8"),
        ("é 1.jpg", (90, 120, 3), "uint8"),
    ],
)
def test_the_demo_takes_the_users_own_image(name, shape, dtype, tmp_path):
    import photograph

    iio.imwrite(tmp_path / name, np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype))
    photograph.main([str(tmp_path / name), "--output", str(tmp_path / "out.png")])
    assert iio.imread(tmp_path / "out.png").std() > 10


def test_the_demo_names_a_file_that_is_no_image(tmp_path):
    import photograph

    (tmp_path / "notes.png").write_text("not an image")
    with pytest.raises(SystemExit, match=r"notes\.png"):
        photograph.main([str(tmp_path / "notes.png")])
