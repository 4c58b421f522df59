"""What differs between the platforms."""

from abc import ABC, abstractmethod
from pathlib import Path

PYTHON = "3.12"


class Recipe(ABC):
    """`home` is the platform's own folder in the cache, and `prefix` has its Python."""

    programs: tuple[tuple[str, str], ...]  # that it needs, each with the Debian package that has it
    conda_platform: str
    conda_packages: tuple[str, ...] = ()  # besides Python
    wheel_platforms: tuple[str, ...]
    wheels: tuple[str, ...] = ()  # besides the common ones; pip reads requirements' markers for the machine it runs on
    site_packages: str  # under the prefix
    core: str  # the name of the extension's file
    tests: tuple[str, ...] = ()  # besides the common ones
    most_cases = 0  # of each test, where the emulator is too slow for all

    def __init__(self, home: Path) -> None:
        self.home, self.prefix = home, home / "python"

    @abstractmethod
    def prepare(self) -> None:
        """Makes the Python that was just fetched ready to start."""

    @abstractmethod
    def python(self) -> list[str | Path]:
        """The command that starts it."""

    @abstractmethod
    def compiler(self, inputs: list[str | Path]) -> list[str | Path]:
        """The command that makes an extension for it of these options, C files and objects."""

    def environment(self, import_path: Path, bytecode: Path) -> dict[str, str]:
        return {"PYTHONPATH": str(import_path), "PYTHONPYCACHEPREFIX": str(bytecode)}
