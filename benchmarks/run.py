"""Time the workloads on each engine in one run and print the ratios.

    python run.py                                  everything that is installed
    python run.py -e numpy jax lazyarr -w softmax  a part
    python run.py -d opencl                        on a device, beside NumPy and one kernel per operation
    python run.py -s 0.01 -e numpy lazyarr         at a hundredth of the elements
    python run.py -s 1 10 -e lazyarr               the time for an element at two sizes
    python run.py --programs                       six whole programs instead, beside NumPy

Each (engine, workload) pair gets a new process and empty compile caches; a
trivial program starts the engine's compiler before anything is counted.
`first` is its first call (for lazyarr, also that of a second process, with its disk cache),
`warm` the median of the later ones, `MiB` its peak
resident memory above the loaded inputs. JAX and PyTorch run compiled functions;
lazyarr runs the plain function, so recording and planning count in its time.
`unfused` is lazyarr on the same device with a kernel for each operation; its views
stay free. `unpooled` is lazyarr with fresh memory for every call. Inputs start on the device, and results end there.
`shared` is lazyarr on NumPy's own arrays, which the caller still holds: each call passes them through `asarray`.
A result that differs from NumPy's is an error, not a time.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from medians import median_seconds, seconds_of
from sizes import resized
from whole_programs import PROGRAMS
from workloads import NUMEXPR, WITH_PRODUCTS, WORKLOADS

PEERS = ("numpy", "numexpr", "jax", "torch", "torch-cuda")
ENGINES = (*PEERS, "unfused", "unpooled", "shared", "lazyarr")
TIMEOUT_S = 90


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def prepare(engine, function, inputs):
    """A call that runs the function to its finished result."""
    if engine == "numpy":
        return partial(function, np, *inputs)
    if engine == "numexpr":
        import numexpr

        return partial(numexpr.evaluate, NUMEXPR[function.__name__], dict(zip("abcd", inputs, strict=False)))
    if engine == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays = jax.block_until_ready([jax.numpy.asarray(a) for a in inputs])
        compiled = jax.jit(partial(function, jax.numpy))
        return lambda: jax.block_until_ready(compiled(*arrays))
    if engine == "torch":
        import torch

        return partial(torch.compile(lambda *arrays: function(np, *arrays)), *inputs)
    if engine == "torch-cuda":
        return on_torch_device("cuda", function, inputs)
    import lazyarr

    if engine == "unfused":
        device = lazyarr.devices.registry.get(lazyarr.devices.registry.current())
        device.capabilities = device.capabilities._replace(fuses=False)
    arrays = inputs if engine == "shared" else [lazyarr.array(a) for a in inputs]
    lazyarr.eval(*map(lazyarr.asarray, arrays))

    def call():
        if engine == "unpooled":
            lazyarr.devices.empty_pool()
        results = as_tuple(function(lazyarr, *map(lazyarr.asarray, arrays)))
        lazyarr.eval(*results)
        return results

    return call


def on_torch_device(name, function, inputs):
    import torch

    tensors = [torch.as_tensor(a, device=name) for a in inputs]
    compiled = torch.compile(torch.compiler.wrap_numpy(lambda *arrays: function(np, *arrays)))

    def call():
        results = compiled(*tensors)
        torch.get_device_module(name).synchronize()
        return results

    return call


def resident_mib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(engine, name, scale):
    if engine not in ("numpy", "numexpr"):
        prepare(engine, lambda xp, x: x * x + x, [np.ones(1_000_000, "float32")])()
    function, make_inputs = (WORKLOADS | PROGRAMS)[name]
    inputs = make_inputs(np.random.default_rng(0))
    inputs = inputs if scale == 1 else list(resized(name, inputs, scale))
    call = prepare(engine, function, inputs)
    loaded = resident_mib("VmRSS")
    first = seconds_of(call)
    Path("/proc/self/clear_refs").write_text("5")  # restart the peak
    warm = median_seconds(call, 1.0)
    mib = resident_mib("VmHWM") - loaded
    for got, want in zip(as_tuple(call()), as_tuple(function(np, *inputs)), strict=True):
        got = np.asarray(got.cpu() if engine == "torch-cuda" else got)
        tolerance = 1e-4 if want.dtype == np.float32 else 1e-9
        assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
        error = np.linalg.norm((got - want).ravel()) / np.linalg.norm(want.ravel())
        assert error <= tolerance, f"differs from NumPy by {error:.1e}"
    return {"first": first, "warm": warm, "mib": mib}


def measure_apart(engine, name, device, scale):
    with tempfile.TemporaryDirectory() as cache:
        caches = "LAZYARR_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"
        env = os.environ | dict.fromkeys(caches, cache) | {"LAZYARR_DEVICE": device}
        command = [sys.executable, __file__, "--one", engine, name, "--scales", str(scale)]
        run = partial(subprocess.run, command, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)
        try:
            done = run()
            again = run() if engine == "lazyarr" and scale == 1 and not done.returncode else done
        except subprocess.TimeoutExpired:
            return {"error": f"no result in {TIMEOUT_S} s"}
    if done.returncode:
        return {"error": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1]}
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures if again is done else figures | {"cached": json.loads(again.stdout.splitlines()[-1])["first"]}


def describe(engine, figures):
    if "error" in figures:
        return f"{engine} FAILED ({figures['error'][:80]})"
    first = f"first {figures['first']:.2f} s" + (f" or {figures['cached']:.2f} s" if "cached" in figures else "")
    return f"{engine} {figures['warm'] * 1e3:.4g} ms ({first}, {figures['mib']:.0f} MiB)"


def print_speed_up(rows, engine, peers, label):
    ratios = {
        name: min(times) / row[engine]["warm"]
        for name, row in rows.items()
        if "warm" in row.get(engine, {}) and (times := [row[p]["warm"] for p in peers if "warm" in row.get(p, {})])
    }
    if ratios:
        worst = min(ratios, key=ratios.get)
        mean = statistics.geometric_mean(ratios.values())
        print(f"{engine} over {label}: {mean:.2f}x on {len(ratios)} workloads, worst {ratios[worst]:.2f}x ({worst})")


def summarise(table):
    """Print lazyarr's geometric-mean speed-up over each peer and over the best one per workload."""
    print_speed_up(table, "shared", ["numpy"], "numpy")
    if any("error" in row.get("lazyarr", {"error": ""}) for row in table.values()):
        return
    without_products = {name: row for name, row in table.items() if name not in WITH_PRODUCTS}
    comparisons = [*((peer, [peer], table) for peer in (*PEERS, "unpooled")), ("the best peer", PEERS, table)]
    comparisons += [(f"{peer}, without matrix products", [peer], without_products) for peer in ("numpy", "unfused")]
    for label, peers, rows in comparisons:
        print_speed_up(rows, "lazyarr", peers, label)
    firsts = [row["jax"]["first"] / row["lazyarr"]["first"] for row in table.values() if "first" in row.get("jax", {})]
    if firsts:
        print(f"lazyarr's first call over JAX's: {statistics.geometric_mean(firsts):.2f}x")
    above = {
        name: row["lazyarr"]["mib"] - row["numpy"]["mib"]
        for name, row in table.items()
        if "mib" in row.get("numpy", {})
    }
    if above:
        print(f"lazyarr's memory over NumPy's: at most {max(above.values()):+.0f} MiB ({max(above, key=above.get)})")


def compare_sizes(tables):
    (first, before), *others = tables.items()
    for scale, table in others:
        ratios = {
            name: row["lazyarr"]["warm"] / scale / (before[name]["lazyarr"]["warm"] / first)
            for name, row in table.items()
            if all("warm" in each.get("lazyarr", {}) for each in (row, before[name]))
        }
        listed = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        print(f"lazyarr's time for an element at scale {scale:g} over that at {first:g}: {listed}")


def usual_engines(device):
    installed = [engine for engine in ENGINES if importlib.util.find_spec(engine)]
    if device == "cpu":
        return [*installed[:-1], "unpooled", "shared", "lazyarr"]
    has_cuda = "torch" in installed and importlib.import_module("torch").cuda.is_available()
    return ["numpy", *["torch-cuda"] * has_cuda, "unfused", "lazyarr"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-d", "--device", default=os.environ.get("LAZYARR_DEVICE") or "cpu", help="lazyarr's device")
    parser.add_argument("-e", "--engines", nargs="+", choices=ENGINES)
    parser.add_argument("-w", "--workloads", nargs="+", default=list(WORKLOADS), choices=[*WORKLOADS, *PROGRAMS])
    parser.add_argument("--programs", action="store_true", help="the six whole programs")
    parser.add_argument(
        "-s", "--scales", nargs="+", type=float, default=[1], help="times the workloads' usual elements"
    )
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(json.dumps(measure(*args.one, *args.scales)))
        return
    if args.programs:
        args.workloads, args.engines = list(PROGRAMS), args.engines or ["numpy", "lazyarr"]
    tables, chosen = {scale: {} for scale in args.scales}, args.engines or usual_engines(args.device)
    for name in args.workloads:
        engines = [engine for engine in chosen if engine != "numexpr" or name in NUMEXPR]
        for scale, table in tables.items():
            table[name] = {engine: measure_apart(engine, name, args.device, scale) for engine in engines}
            print(f"{name:15}", " | ".join(describe(*item) for item in table[name].items()), flush=True)
    for table in tables.values():
        summarise(table)
    compare_sizes(tables)
    if args.json:
        args.json.write_text(json.dumps(tables, indent=1))
    rows = [row for table in tables.values() for row in table.values()]
    sys.exit(any("error" in row.get(engine, {}) for row in rows for engine in ("shared", "lazyarr")))


if __name__ == "__main__":
    main()
