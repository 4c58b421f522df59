"""`lazyarr script` and the extension. The oracle is plain Python, on the same files."""

import os
import subprocess
import sys
import textwrap

import pytest

WORK = "import numpy as np\nx = np.arange(2_000_000.0)\ny = np.sqrt(x * 2 + 1)\n"
FUSED = "import sys; assert 'lazyarr' not in sys.modules or sys.modules['lazyarr'].stats().kernels_launched >= {}\n"

SCRIPTS = {
    "names and arguments": """
        import sys
        print(__name__, __file__, __spec__, __package__, __doc__, sorted(globals()), sys.argv, sys.path[0])
        print(sys.modules["__main__"].y is y, type(y), y.flags, y.base, type((x * 2).mean()), np.__name__)
    """,
    "an exit code": "raise SystemExit(int((x * 0 + 3).max()))",
    "an exit message": "import sys; sys.exit('no')",
    "Ctrl-C": "import signal; signal.raise_signal(signal.SIGINT)",
    "a traceback": """
        def f(a):
            t = a * 2 + 1
            return (t * t + a[1:]).sum()
        try:
            f(x)
        except ValueError as error:
            raise KeyError("outer") from error
    """,
    "a traceback from a library": "np.linalg.inv((x * 0 + 1)[:4].reshape(2, 2) * 2)",
    "a traceback through pandas": "import pandas; pandas.Series([1]).index[5]",
    "a hook for errors": """
        import sys, traceback
        sys.excepthook = lambda *failure: print(traceback.format_exception(*failure))
        x * 2 + None
    """,
    "a warning": "print(np.log(x[:3] * 0) + 1, np.mean(x[:0] * 2))",
    "handlers and threads at the end": """
        import atexit, threading, time
        atexit.register(lambda: print((x * 2 + 1).max()))
        threading.Thread(target=lambda: (time.sleep(0.1), print(y[0]))).start()
    """,
    "pickles": """
        import pickle, cloudpickle
        class Model:
            def energy(self, a):
                return (a * a + 1).max()
        rng = pickle.loads(pickle.dumps(np.random.default_rng(1)))
        print(pickle.loads(pickle.dumps(Model())).energy(x), rng.random())
        print(b"lazyarr" in pickle.dumps([y, rng, Model()]) + cloudpickle.dumps(Model))
        print(pickle.loads(cloudpickle.dumps(Model.energy))(None, x))
    """,
    "processes": """
        import multiprocessing
        def work(k):
            return (x * k + 1).max()
        if __name__ == "__main__":
            for method in sorted({"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods())):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(pool.map(work, [1, 2, 3]))
    """,
    "Numba and the source": """
        import inspect, numba
        def scaled(a):
            t = a * 2 + 1
            return np.sqrt(t * t).max()
        print(scaled(x), numba.njit(scaled)(x), inspect.getsource(scaled), scaled.__code__.co_consts)
    """,
    "a star import": "plan = 1\nfrom numpy import *\nprint(eval('plan + 1'), sum(floor(x * 2) + 1))",
}


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


def check(folder, *arguments):
    wanted = run(folder, *arguments)
    assert run(folder, "-m", "lazyarr", "script", *arguments) == wanted
    return wanted


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_what_it_does_under_python(name, tmp_path):
    fused = f"if __name__ == '__main__': {FUSED.format(1)}"
    (tmp_path / "old.py").write_text(WORK + fused + textwrap.dedent(SCRIPTS[name]))
    assert any(check(tmp_path, "old.py", "-o", "--help"))


@pytest.mark.parametrize("source", [b"x = (1 +", b"# coding: latin-1\nprint('\xe9')", b"\xef\xbb\xbfprint(1 is 1)\r\n"])
def test_so_does_its_text(source, tmp_path):
    (tmp_path / "old.py").write_bytes(source)
    assert any(check(tmp_path, "old.py"))


@pytest.mark.slow
def test_the_users_modules_and_packages_fuse_too(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "__init__.py").write_text("")
    (tmp_path / "own" / "parts.py").write_text("import numpy as np\ndef norm(a): return np.sqrt(a * a + 1)")
    main = "import numpy, sys\nfrom own import parts\nprint(parts.norm(numpy.ones(10**5)), sys.argv, __package__)\n"
    for file in ("own/__main__.py", "old.py"):
        (tmp_path / file).write_text(main + FUSED.format(1))
    for arguments in (["-m", "own", "-x"], ["old.py"], ["-m", "own.parts"]):
        assert check(tmp_path, *arguments)[0] == 0
    assert "No module named absent" in check(tmp_path, "-m", "absent")[2]


@pytest.mark.slow
def test_the_extension_loads_profiles_and_unloads(tmp_path):
    import nbclient
    import nbformat

    (tmp_path / "own.py").write_text("import numpy as np\ndef norm(a): return np.sqrt(a * a + 1)")
    cells = [
        WORK,
        "%load_ext lazyarr\nfrom lazyarr import stats",
        "def f(a):\n    return np.sqrt(a * a + 1)\nf(x)[1:3]",
        "%%lazyarr_profile\nz = (x * x + y).max()\nz",
        "import own\nown.norm(x)\n%timeit -q -n1 -r1 x * 2 + y\nstats().kernels_launched",
        "import asyncio\n(await asyncio.sleep(0, x * 2 + 1)).max() + 1",
        "x * 2 + y[1:]",
        "%unload_ext lazyarr\nbefore = stats().kernels_launched",
        "f(x), own.norm(x), x * 2 + y\nstats().kernels_launched - before",
        "%load_ext lazyarr\n%reload_ext lazyarr",
        "z = x * 3 + y\nstats().kernels_launched - before",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, allow_errors=True).execute(cwd=str(tmp_path), env=dict(os.environ))
    shown = [
        [each.data["text/plain"] if "data" in each else each.get("evalue", each.get("text")) for each in cell.outputs]
        for cell in notebook.cells
    ]
    assert shown[2] == ["array([1.41421356, 2.23606798])"]
    assert shown[3][0].startswith("np.float64(3999996002000.") and "z = (x * x + y).max()" in shown[3][1]
    assert shown[4:6] == [["4"], ["np.float64(4000000.0)"]]
    assert shown[6] == ["operands could not be broadcast together with shapes (2000000,) (1999999,) "]
    assert "lazyarr/" not in "".join(notebook.cells[6].outputs[0].traceback)
    assert shown[7:] == [[], ["0"], [], ["1"]]
