"""Failures that the person running the server can put right."""


class SetupError(Exception):
    """The server cannot start. The message is one line that names the cause."""
