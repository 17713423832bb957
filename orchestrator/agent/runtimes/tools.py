"""Running another program, with a deadline and never at a prompt."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from typing import IO, Iterable, Mapping, Sequence

from ..errors import AgentError


class ToolFailed(AgentError):
    """The program is missing, hung or failed. The message is the end of what it said."""


def run(
    argv: Sequence[str],
    timeout: float = 30,
    env: Mapping[str, str] | None = None,
    feed: Iterable[bytes] | None = None,
) -> str:
    """Its standard output. `feed` is its input; if that raises, the program is killed first."""
    # Files, not pipes: nothing blocks while we feed it, or when a child of it lingers.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if feed else subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=env,
            )
        except OSError as error:
            raise ToolFailed(f"{argv[0]}: {error.strerror}") from None
        try:
            if feed and process.stdin:
                with contextlib.suppress(BrokenPipeError):  # its own message says more
                    for chunk in feed:
                        process.stdin.write(chunk)
                    process.stdin.close()
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise ToolFailed(f"{os.path.basename(argv[0])} gave no answer in {timeout:g} s") from None
        finally:
            _stop(process)
        if process.returncode:
            said = _last_lines(errors) or _last_lines(output)
            raise ToolFailed(said or f"{os.path.basename(argv[0])} exited with {process.returncode}")
        output.seek(0)
        return output.read().decode(errors="replace")


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            process.kill()
            process.wait(2)
    if process.stdin:
        with contextlib.suppress(OSError):
            process.stdin.close()


def _last_lines(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - 1500))
    lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    return " / ".join([line for line in lines if line][-3:]).rstrip(".")
