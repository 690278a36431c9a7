"""Array work off the interface's thread. The work must not touch Qt or the scene, and must not print."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import qt

from repair.errors import InputError

Failed = Callable[[str], None]
EXPECTED = (InputError, OSError, MemoryError)


def explain(error: BaseException | str) -> str:
    """The cause, as a sentence."""
    text = "there is not enough memory" if isinstance(error, MemoryError) else str(error)
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


class Background:
    """Runs jobs one after another, and calls back on the interface's thread."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._jobs: deque[tuple[Future, Callable[[Any], None], Failed]] = deque()
        self._timer = qt.QTimer()
        self._timer.setInterval(1)
        self._timer.connect("timeout()", self._poll)

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def run(self, work: Callable[[], Any], done: Callable[[Any], None], failed: Failed) -> None:
        self._jobs.append((self._pool.submit(work), done, failed))
        self._timer.start()

    def forget(self) -> None:
        """Nobody is called back for the jobs so far. They still run, since some tidy up after others."""
        self._jobs.clear()
        self._timer.stop()

    def close(self) -> None:
        self.forget()
        self._pool.shutdown(wait=False)

    def _poll(self) -> None:
        # Slicer's event loop keeps Python's lock, so the thread advances only while this waits.
        if not wait([self._jobs[0][0]], timeout=0.01).done:
            return
        future, done, failed = self._jobs.popleft()
        if not self._jobs:
            self._timer.stop()
        try:
            done(future.result())
        except Exception as error:
            failed(explain(error))
            if not isinstance(error, EXPECTED):
                raise


class Deferred:
    """Starts a job once requests for it have paused and `background` is free."""

    def __init__(self, start: Callable[[], None], background: Background, pauseMs: int) -> None:
        self._start, self._timer = start, qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.setInterval(pauseMs)
        self._timer.connect("timeout()", lambda: self.request() if background.busy else self._start())

    @property
    def due(self) -> bool:
        return self._timer.active

    def request(self) -> None:
        self._timer.start()

    def close(self) -> None:
        """Qt holds the timer's slot out of the collector's sight, and through it all that the job refers to."""
        self._timer.stop()
        self._start = lambda: None
