"""The progress bar of a long call."""

import sys
import threading
import time
from typing import Any, Self

_PATIENCE_SECONDS = 1.0


class ProgressBar:
    """Shows the work done out of `total` on standard error, and clears itself at the end.

    With `wanted=None` it appears only at a terminal, and only once the call has taken a second.
    """

    def __init__(self, total: int, wanted: bool | None, activity: str = "Playing") -> None:
        self._activity = activity
        self._total, self.done, self._bar, self._lock = total, 0, None, threading.Lock()
        self._due = time.monotonic() + (0 if wanted else _PATIENCE_SECONDS)
        self.wanted = sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted

    def advance(self, work: int) -> None:
        """Counts `work` more. Any thread may call it."""
        with self._lock:
            self.done += work
            if self._bar is None and self.wanted and time.monotonic() >= self._due:
                from rich.console import Console
                from rich.progress import Progress

                self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                self._bar.add_task(self._activity, total=self._total, completed=self.done)
                self._bar.start()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self.done)

    def reach(self, done: int) -> None:
        """Counts `done` in all."""
        self.advance(min(done, self._total) - self.done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
