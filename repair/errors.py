"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Input that RepAir refuses. The message names the cause, and the command line exits with 2."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which of many inputs a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
