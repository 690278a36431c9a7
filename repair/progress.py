"""Reporting which step is running, and timing each."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

Listener = Callable[[str, float], None]
"""Takes the step's name and the share of that step that is done."""


class Steps:
    def __init__(self, listener: Listener | None) -> None:
        self.seconds: dict[str, float] = {}
        self._listener = listener or (lambda step, share: None)

    @contextmanager
    def step(self, name: str) -> Iterator[Callable[[float], None]]:
        """Gives a function that reports progress within the step."""
        started = time.perf_counter()
        self._listener(name, 0.0)
        yield lambda share: self._listener(name, min(share, 0.99))
        self.seconds[name] = round(time.perf_counter() - started, 2)
        self._listener(name, 1.0)


class Tally:
    """Reports each scan of a batch as it ends, with the time left. `form` is "text", "json" or "none"."""

    def __init__(self, form: str) -> None:
        self._form, self._started = form, time.monotonic()

    def __call__(self, row: Mapping[str, object] | None, ended: int, total: int) -> None:
        if row is None:
            self._started, fields, line = time.monotonic(), {}, f"{total} to run"
        else:
            left = round((time.monotonic() - self._started) / ended * (total - ended))
            fields = {key: row.get(key) for key in ("case", "status", "cause")} | {"seconds_left": left}
            outcome = ": ".join(str(row[key]) for key in ("case", "status", "cause") if key in row)
            line = f"{ended} of {total}, about {timedelta(seconds=left)} left. {outcome}"
        if self._form == "json":
            print_event("progress", step="batch", fraction=round(ended / max(total, 1), 3), **fields)
        elif self._form == "text":
            print(line, file=sys.stderr, flush=True)


def print_event(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}), flush=True)


def as_json_lines(step: str, share: float) -> None:
    print_event("progress", step=step, fraction=round(share, 3))


def on_terminal(step: str, share: float) -> None:
    """A bar on stderr; a log file gets one line a step."""
    if sys.stderr.isatty():
        print(
            f"\r{step:<10} [{'#' * int(30 * share):<30}] {share:4.0%}",
            end="\n" * (share == 1),
            file=sys.stderr,
            flush=True,
        )
    elif share == 0:
        print(f"{step} ...", file=sys.stderr, flush=True)
