"""The errors that reach the user as a message instead of a traceback."""


class OrchError(Exception):
    """Something went wrong. The message gives the cause, then the next step."""

    exit_code = 1


class BadInput(OrchError):
    """The user asked for something impossible; nothing was started."""

    exit_code = 2


class Unreachable(OrchError):
    """A host cannot be reached, or its link dropped."""

    exit_code = 3

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient  # another try may work; not so for a refused or changed key


class HostError(OrchError):
    """A host answered, but cannot do what was asked."""
