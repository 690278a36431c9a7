"""The error that users are meant to read."""


class InputError(ValueError):
    """Input that RepAir refuses. The message names the cause, and the command line exits with 2."""
