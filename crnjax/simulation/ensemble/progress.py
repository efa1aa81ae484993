"""A bar for runs that turn out long, in a terminal or a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# In seconds: before the bar appears, and between its updates.
DELAY, _REFRESH = 1.0, 0.2

_enclosing: ContextVar["_Bar | None"] = ContextVar("progress", default=None)


@contextmanager
def reporting(total: int, shown: bool = True, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts members as done. Within another such block, they count there."""
    if (outer := _enclosing.get()) is not None:
        yield outer.advance
        return
    bar = _Bar(total, done, shown)
    token = _enclosing.set(bar)
    try:
        yield bar.advance
    finally:
        _enclosing.reset(token)
        bar.close()


class _Bar:
    def __init__(self, total: int, done: int, shown: bool):
        self._total, self._done = total, done
        self._due = time.monotonic() + DELAY if shown else float("inf")
        self._progress: Any = None
        self._cell: Any = None

    def advance(self, members: int) -> None:
        self._done += members
        if time.monotonic() < self._due or self._done >= self._total:
            return
        is_open = self._progress is not None or self._open()
        self._due = time.monotonic() + _REFRESH if is_open else float("inf")
        if is_open:
            self._draw()

    def _draw(self) -> None:
        self._progress.update(self._progress.task_ids[0], completed=self._done)
        if self._cell is not None:
            self._cell.update(self._progress.make_tasks_table(self._progress.tasks))

    def _open(self) -> bool:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        if not (console.is_terminal or console.is_jupyter):
            return False
        columns = *Progress.get_default_columns(), "{task.completed:,} of {task.total:,}"
        self._progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._progress.add_task("Running", total=self._total, completed=self._done)
        if console.is_jupyter:  # rich's own live display would need ipywidgets
            from IPython.display import display  # pyright: ignore[reportMissingImports]

            self._cell = display({"text/plain": ""}, raw=True, display_id=True)
        else:
            self._progress.start()
        return True

    def close(self) -> None:
        if self._cell is not None:
            self._cell.update({"text/plain": ""}, raw=True)
        elif self._progress is not None:
            self._progress.stop()
