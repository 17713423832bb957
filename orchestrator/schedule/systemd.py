"""One user timer and service per schedule."""

import os
import re
import subprocess
from pathlib import Path

from ..agent import tools
from ..errors import OrchError
from ..paths import TEMPLATES
from .scheduler import ScheduledPass, Scheduler


class Systemd(Scheduler):
    name = "systemd"

    def available(self) -> bool:
        return tools.run(["systemctl", "--user", "show-environment"], 30).code == 0

    def render(self, scheduled: ScheduledPass) -> str:
        return "\n".join(f"# {_folder() / name}\n{text}" for name, text in _units(scheduled).items())

    def install(self, scheduled: ScheduledPass) -> None:
        _folder().mkdir(parents=True, exist_ok=True)
        for name, text in _units(scheduled).items():
            (_folder() / name).write_text(text)
        try:
            _systemctl("daemon-reload")
            _systemctl("enable", f"{scheduled.name}.timer")
            _systemctl("restart", f"{scheduled.name}.timer")
        except OrchError:
            _delete(scheduled.name)
            raise

    def remove(self, name: str) -> None:
        _systemctl("disable", "--now", f"{name}.timer")
        _delete(name)
        _systemctl("daemon-reload")

    def installed(self) -> list[str]:
        return sorted(path.stem for path in _folder().glob("orch-*.timer"))

    def warnings(self) -> list[str]:
        if "Linger=yes" in tools.run(["loginctl", "show-user", str(os.getuid()), "--property=Linger"]).text:
            return []
        return [
            "Your timers run only while you are logged in. Run `loginctl enable-linger` to keep them running."
        ]

    def where_logged(self, name: str, log: Path) -> str:
        return f"journalctl --user -u {name}"


def _units(scheduled: ScheduledPass) -> dict[str, str]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(TEMPLATES / "schedule"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # Started through env, because systemd takes no escapes in the name of the program itself.
    command = " ".join(map(_quote, ["/usr/bin/env", f"PATH={scheduled.search_path}", *scheduled.argv]))
    values = {"scheduled": scheduled, "command": command, "calendar": scheduled.expression.on_calendar()}
    return {
        f"{scheduled.name}.{kind}": templates.get_template(f"pass.{kind}.j2").render(values)
        for kind in ("service", "timer")
    }


def _quote(word: str) -> str:
    """One word of ExecStart. systemd expands % and $ even inside quotes."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[\w/.:=-]+", word) else f'"{escaped}"'


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def _delete(name: str) -> None:
    for kind in ("timer", "service"):
        (_folder() / f"{name}.{kind}").unlink(missing_ok=True)


def _systemctl(*words: str) -> None:
    command = ["systemctl", "--user", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OrchError(
            f"`{' '.join(command)}` failed: {done.stderr.strip()}. Try from a full login session."
        )
