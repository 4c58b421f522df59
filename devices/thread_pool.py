"""The threads that share a kernel's tasks. They are the compiled core's, which fills in `run`."""

from __future__ import annotations

from typing import Protocol

MAX_HELPERS = 1024


class Run(Protocol):
    def __call__(
        self, kernel: int, words: bytes, phase: int, tasks: range, workspaces: int, pitch: int, helpers: int, /
    ) -> tuple[int, int]:
        """The caller works too. Each thread draws `tasks.step` at a time, and takes `pitch` bytes of the workspaces.

        If a task fails, this gives what the kernel returned and the address of its workspace; otherwise zeros.
        """


run: Run
