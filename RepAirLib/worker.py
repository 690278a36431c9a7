"""A program run beside Slicer, so that a crash or a lack of memory costs one run."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import qt

from RepAirLib.background import Failed, explain

ROOT = Path(__file__).parents[1]
LAST_LINES = 16  # of a failure's output: pip follows the cause with a dozen lines of advice
_KILLED_UNDER_A_SHELL = 137
_LAUNCHERS_WORD = "exit abnormally"  # Slicer's launcher says this of a child that was killed, and exits with 1
Event = dict[str, Any]


@dataclass(frozen=True)
class Python:
    program: str
    environment: Mapping[str, str]


def engine(*arguments: str) -> list[str]:
    """What a `Worker` is given to run a command of the engine."""
    return ["repair", *arguments, "--progress", "json"]


class Worker:
    """Runs `python -m ...` in the extension's folder, so any Python runs this extension's own engine.

    `progress` gets the engine's progress events, and each other line as the event `output`.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._timer = qt.QTimer()
        self._timer.setInterval(50)
        self._timer.connect("timeout()", self._poll)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(
        self,
        python: Python,
        arguments: Sequence[str],
        done: Callable[[Event], None],
        failed: Failed,
        progress: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self.stop()
        self._done, self._failed, self._progress = done, failed, progress
        self._unfinished, self._result = b"", Event()
        self._lastLines: deque[str] = deque(maxlen=LAST_LINES)
        try:
            self._process = subprocess.Popen(
                [python.program, "-m", *arguments],
                cwd=ROOT,
                env={**python.environment, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                creationflags=_NO_CONSOLE,
            )
        except OSError as error:
            failed(f"{python.program} could not be started: {error.strerror}.")
            return
        assert self._process.stdout
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._timer.start()

    def stop(self) -> None:
        """End the whole process tree: Slicer's Python is a launcher, and its child does the work."""
        process, self._process = self._process, None
        if process is None:
            return
        self._timer.stop()
        _endTree(process)
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)

    def _poll(self) -> None:
        assert self._process
        status = self._process.poll()
        with suppress(BlockingIOError):
            while chunk := os.read(self._output.fileno(), 1 << 16):
                self._unfinished += chunk
        *lines, self._unfinished = (self._unfinished + b"\n" * (status is not None)).split(b"\n")
        for line in filter(None, map(bytes.strip, lines)):
            self._take(line.decode(errors="replace"))
        if status is None:
            return
        self.stop()
        if status == 0:
            self._done(self._result)
        else:
            self._failed(self._cause(status))

    def _take(self, line: str) -> None:
        event = {"event": "output", "text": line}
        if line.startswith('{"event"'):
            with suppress(ValueError):  # a kill can cut a line short
                event = json.loads(line)
        if event["event"] == "output":
            self._lastLines.append(line)
        if event["event"] in ("done", "error"):
            self._result = event
        else:
            self._progress(event)

    def _cause(self, status: int) -> str:
        if message := self._result.get("message"):
            return explain(message)
        killed = status < 0 or status == _KILLED_UNDER_A_SHELL
        if killed or not self._lastLines or _LAUNCHERS_WORD in self._lastLines[-1]:
            return f"The worker was killed (status {status}), most often because memory ran out."
        return "\n".join([f"The worker failed (status {status}). Its last words were:", *self._lastLines])


if sys.platform == "win32":
    _NO_CONSOLE = subprocess.CREATE_NO_WINDOW

    def _endTree(process: subprocess.Popen) -> None:
        # The child of a launcher that is already dead ends by itself, when it next writes to the closed pipe.
        if process.poll() is None:
            command = ["taskkill", "/PID", str(process.pid), "/T", "/F"]
            subprocess.run(command, capture_output=True, creationflags=_NO_CONSOLE)

else:
    _NO_CONSOLE = 0

    def _endTree(process: subprocess.Popen) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group that has ended
            os.killpg(process.pid, signal.SIGKILL)
