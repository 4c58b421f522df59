"""Every file in examples/ runs as a script, and what it prints is right."""

import json
import math
import re
import runpy
import sys
from pathlib import Path

import huggingface_hub
import imageio.v3 as iio
import numpy as np
import option_price
import pytest
import safetensors.numpy
import scipy.stats
import shortest_paths
from scipy.sparse.csgraph import shortest_path
from support import assert_same

pytestmark = pytest.mark.usefixtures("default_mode")

EXAMPLES = Path(__file__).parents[2] / "examples"
NUMBER = r"(-?[\d.]+)"
# The arguments, a pattern for the output, and a test of the numbers in that.
RUNS = {
    "album": (
        "photographs",
        f"{NUMBER} done, 0 skipped, 0 failed",
        lambda done: done == len(list(Path("album").glob("*.png"))) == 1,
    ),
    "anomalies": (
        "--years 3 --rows 48 --memory-limit 8MiB",
        f"36 months.* is {NUMBER} a decade",
        lambda trend: abs(trend - 0.3) < 0.03,
    ),
    "cavity_flow": ("", f"kinetic energy {NUMBER}", lambda energy: 0 < energy < 1000**2 / 2),  # none outruns the lid
    "digits": ("", f"{NUMBER}% of", lambda percent: percent >= 95),
    "digits_cnn": ("", f"{NUMBER}% of", lambda percent: percent >= 97),
    "grid_device": ("", r"\[1. 1. 1.\].*kernels_launched=(\d+)", lambda launched: launched > 0),
    "option_price": ("", rf"price +{NUMBER} +\(exact +{NUMBER}", lambda found, exact: abs(found - exact) < 0.01),
    "photograph": ("photographs/noise.png", f"The pictures agree .{NUMBER} of", lambda apart: apart < 100),
    "resnet": ("", f"{NUMBER}%  class 7\n", lambda percent: percent > 99),
    "shortest_paths": (
        "",
        f"route is {NUMBER}, and the mean {NUMBER}",
        lambda most, mean: most < 2 and 0.5 < mean < 0.6,
    ),
    "standardise": ("--rows 20000 --memory-limit 16MiB", r"within (\S+) of 0", lambda error: error < 1e-3),
    "star_cluster": ("", f"energy {NUMBER} -> {NUMBER},", lambda before, after: abs(after / before - 1) < 1e-4),
    "tunnelling": (
        "",
        f"{NUMBER}% has tunnelled; the norm is {NUMBER}",
        lambda part, norm: 0 < part < 100 and norm == 1,
    ),
}


def narrow_resnet(repository, file):
    """For the download: two channels a layer, and a bias for one class. test_against_torch.py has the real one."""
    rng, path = np.random.default_rng(0), Path(file)
    layers = [("conv1", "bn1", (2, 3, 7, 7))]
    for block in (f"layer{stage}.{place}." for stage in "1234" for place in "01"):
        layers += [(f"{block}conv{number}", f"{block}bn{number}", (2, 2, 3, 3)) for number in "12"]
        layers += [(f"{block}downsample.0", f"{block}downsample.1", (2, 2, 1, 1))]
    weights = {"fc.weight": rng.random((10, 2)) / 100, "fc.bias": 20 * np.eye(10)[7]}
    for conv, norm, shape in layers:
        weights[f"{conv}.weight"] = rng.standard_normal(shape) / 20
        weights |= {f"{norm}.{name}": np.ones(2) for name in ("weight", "bias", "running_mean", "running_var")}
    names = {"id2label": {number: f"class {number}" for number in range(10)}}
    path.write_bytes(json.dumps(names).encode() if path.suffix == ".json" else safetensors.numpy.save(weights))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_an_example_runs_as_a_script(name, tmp_path, monkeypatch, capsys):
    arguments, pattern, holds = RUNS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", narrow_resnet)
    Path("photographs").mkdir()
    iio.imwrite("photographs/noise.png", np.random.default_rng(0).integers(0, 255, (90, 120, 3), "uint8"))
    try:
        runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    except SystemExit as end:
        assert not end.code
    printed = capsys.readouterr().out
    found = re.search(pattern, printed, re.DOTALL)
    assert found and holds(*map(float, found.groups())), printed


def test_shortest_paths():
    lengths = shortest_paths.roads(190, reach=0.12)
    assert_same(shortest_paths.shortest_paths(lengths), shortest_path(lengths.numpy().copy()), 1e-12)


def test_an_options_price_and_sensitivities():
    found, peak = option_price.figures(option_price.simulated, 2_000_000)
    wanted, _ = option_price.figures(option_price.exact)
    final = scipy.stats.lognorm(0.2 * 1.5**0.5, scale=100 * math.exp((0.03 - 0.2**2 / 2) * 1.5))
    assert float(wanted["price"]) == pytest.approx(math.exp(-0.03 * 1.5) * final.expect(lambda s: s - 105, lb=105))
    assert list(map(float, found.values())) == pytest.approx(list(map(float, wanted.values())), rel=0.01)
    assert peak < 1000
