"""One marked line per schedule in the user's crontab. Every other line is kept byte for byte."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from ..agent import tools
from ..errors import BadInput, OrchError
from .scheduler import ScheduledPass, Scheduler

_MARK = re.compile(r" # (orch-[0-9a-f]{8}-[\w-]+)$")
_LONGEST_LINE = 990  # Debian's cron refuses a command of 1,000 bytes


class Cron(Scheduler):
    name = "cron"

    def available(self) -> bool:
        return shutil.which("crontab") is not None

    def render(self, scheduled: ScheduledPass) -> str:
        command = f"{shlex.join(scheduled.argv)} >> {shlex.quote(str(scheduled.log))} 2>&1"
        if "\\" in command:
            raise BadInput(
                f"Crons disagree on what a backslash means, and {command!r} has one. Rename that path."
            )
        # As many of PATH's folders as fit, and always the system's own.
        folders = [folder for folder in scheduled.search_path.split(":") if "\\" not in folder]
        while True:
            # Unescaped, % ends the command, even inside quotes.
            text = f"env PATH={shlex.quote(':'.join(folders))} {command}".replace("%", "\\%")
            line = f"{scheduled.expression.text} {text} # {scheduled.name}\n"
            optional = [folder for folder in folders if folder not in os.defpath.split(":")]
            if len(os.fsencode(line)) <= _LONGEST_LINE:
                return line
            if not optional:
                raise BadInput(
                    "The command is too long for a crontab. Move the inventory or store to a shorter path."
                )
            folders.remove(optional[-1])

    def install(self, scheduled: ScheduledPass) -> None:
        _write([*_lines_without(scheduled.name), self.render(scheduled).removesuffix("\n")])

    def remove(self, name: str) -> None:
        _write(_lines_without(name))

    def installed(self) -> list[str]:
        """A line that the user has commented out is not installed."""
        lines = _read() if self.available() else []
        marks = (_MARK.search(line) for line in lines if not line.lstrip().startswith("#"))
        return [mark[1] for mark in marks if mark]

    def where_logged(self, name: str, log: Path) -> str:
        return str(log)

    def warnings(self) -> list[str]:
        processes = tools.run(["ps", "-A", "-o", "comm="])
        if processes.code == 0 and not re.search("cron|launchd", processes.text):
            return ["No cron daemon is running, so nothing will start. Try `sudo service cron start`."]
        return []


def _lines_without(name: str) -> list[str]:
    return [line for line in _read() if not ((mark := _MARK.search(line)) and mark[1] == name)]


def _read() -> list[str]:
    done = subprocess.run(["crontab", "-l"], capture_output=True, env={**os.environ, "LC_ALL": "C"})
    problem = os.fsdecode(done.stderr).strip()
    # To take any other failure for an empty crontab would wipe the user's entries.
    if done.returncode and not re.search("no crontab for|can't open .*No such file", problem):
        raise OrchError(f"Cannot read your crontab, so it was left alone: {problem}. Try `crontab -l`.")
    return os.fsdecode(done.stdout).removesuffix("\n").split("\n") if done.stdout else []


def _write(lines: list[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(["crontab", "-"], input=os.fsencode(text), capture_output=True)
    if done.returncode:
        raise OrchError(f"crontab refused the change: {os.fsdecode(done.stderr).strip()}. See `crontab -l`.")
