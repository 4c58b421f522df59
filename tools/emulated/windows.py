"""64-bit Windows, under Wine, with Microsoft's own C library."""

import os
import subprocess
from pathlib import Path, PureWindowsPath

from emulated.choice import node_ids
from emulated.recipe import PYTHON, Recipe

# Beyond the common choice: what rests on Windows' files, processes and C library. A whole file, or the tests named.
BESIDES = {
    "devices/test_symbols.py": "",
    "io/test_systems.py": "",
    "io/test_spellings.py": "",
    "io/test_snapshots.py": "",
    "io/test_files.py": """
        bad_files_are_named_with_the_cause a_bad_url_is_not_taken_for_a_folder an_array_in_a_zarr_group
        a_file_is_whole_whenever_its_writer_is_killed[x.npy]
    """,
    "io/test_pipelines.py": """
        an_item_is_redone_when_anything_that_it_depends_on_has_changed[code] a_reader_a_writer_and_other_suffixes
        reduce_folds_in_order_and_starts_again_when_a_part_changes patterns_pair_by_all_of_their_wildcards
        the_record_has_a_version_and_survives_a_torn_line what_is_refused_up_front
        the_commands_for_devices_and_the_cache
    """,
    "ops/test_accuracy.py": "exact_functions_of_floats_give_numpys_bits",
    "core/test_strips.py": "an_integer_by_either_of_its_letters_needs_no_compiler",
    "runtime/test_processes.py": """
        processes_share_a_cold_cache_and_a_later_one_compiles_nothing the_caches_are_bounded
        helpers_work_then_sleep_then_wake threads_evaluate_shared_graphs_at_once
        a_step_that_overwrites_its_input_finishes_under_ctrl_c
    """,
    "interop/test_scripts.py": "a_script_does_what_it_does_under_python[processes]",
    "interop/test_reports.py": "time_goes_to_the_statement_that_takes_it a_bad_path_is_refused_before_the_run",
}


class Windows(Recipe):
    programs = ("wine", "wine and wine64"), ("x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64")
    conda_platform = "win-64"
    wheel_platforms = ("win_amd64",)
    wheels = "colorama", "tzdata", "distributed"  # whose cluster never starts, as it waits for a coarse clock
    site_packages = "Lib/site-packages"
    core = "compiled.pyd"
    tests = node_ids(BESIDES)

    def prepare(self) -> None:
        (self.prefix / "DLLs" / "_wmi.pyd").unlink()  # which Wine cannot serve
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | self._for_wine(), check=True)

    def python(self) -> list[str | Path]:
        """Through a pipe, since Wine gives Python invalid handles for output that goes to a file."""
        return ["bash", "-o", "pipefail", "-c", 'wine "$0" "$@" </dev/null 2>&1 | cat', self.prefix / "python.exe"]

    def compiler(self, inputs: list[str | Path]) -> list[str | Path]:
        """Against the C library that NumPy calls. mingw-w64 would take an older one, and maths of its own."""
        options = "-shared", "-D_UCRT", "-nostdlib", f"-I{self.prefix / 'include'}"
        own = (self.prefix / name for name in (f"python{PYTHON.replace('.', '')}.dll", "ucrtbase.dll"))
        libraries = *own, "-lgcc", "-lkernel32", "-Wl,--entry=0"
        return ["x86_64-w64-mingw32-gcc", *options, *inputs, *(() if "-c" in inputs else libraries)]

    def environment(self, import_path: Path, bytecode: Path) -> dict[str, str]:
        paths = {"PYTHONPATH": [import_path, Path(__file__).with_name("wine")], "PYTHONPYCACHEPREFIX": [bytecode]}
        lists = {name: ";".join(str(PureWindowsPath("Z:", each)) for each in own) for name, own in paths.items()}
        return lists | self._for_wine()

    def _for_wine(self) -> dict[str, str]:
        """It is kept from offering to download .NET and a browser, and from starting programs that hold pipes open."""
        libraries = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe,explorer.exe=;ucrtbase=n,b"
        return {"WINEPREFIX": str(self.prefix / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": libraries}
