"""The exit codes, and the errors that reach the user as a message instead of a traceback."""

from collections.abc import Sequence
from enum import IntEnum

from .records import FAILURES, MISSING, Cell, Status


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3  # nothing failed, but something was not measured
    INTERRUPTED = 130


def exit_code(
    cells: Sequence[Cell], *, failed: bool = False, interrupted: bool = False, detached: bool = False
) -> Exit:
    """The exit code of any command that measures.

    `failed` is for what went wrong outside the cells. In a `detached` run, a pending cell counts as good.
    """
    if interrupted and not failed:
        return Exit.INTERRUPTED
    if failed or any(cell.status in FAILURES for cell in cells):
        return Exit.FAILED
    good = {Status.OK, Status.PENDING} if detached else {Status.OK}
    missing, measured = MISSING - good, {cell.host for cell in cells if cell.status in good}
    incomplete = any(cell.status in missing or cell.host not in measured for cell in cells)
    return Exit.INCOMPLETE if incomplete else Exit.OK


class OrchError(Exception):
    """Something went wrong. The message gives the cause, then the next step."""

    exit_code: int = Exit.FAILED


class BadInput(OrchError):
    """The user asked for something impossible; nothing was started."""

    exit_code = Exit.BAD_INPUT


class Unreachable(OrchError):
    """A host cannot be reached, or its link dropped."""

    exit_code = Exit.INCOMPLETE

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient  # another try may work; not so for a refused or changed key


class HostError(OrchError):
    """A host answered, but cannot do what was asked."""
