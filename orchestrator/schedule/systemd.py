"""One user timer and service per schedule."""

import os
import re
import subprocess
from pathlib import Path

from ..errors import OrchError
from ..paths import TEMPLATES
from .entry import Entry

NAME = "systemd"

_PATIENCE_SECONDS = 30


def available() -> bool:
    return _ask("systemctl", "--user", "show-environment") is not None


def units(entry: Entry) -> dict[str, str]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(TEMPLATES / "schedule"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # Started through env, because systemd takes no escapes in the name of the program itself.
    command = " ".join(map(_quote, ["/usr/bin/env", f"PATH={entry.search_path}", *entry.argv]))
    values = {"entry": entry, "command": command, "calendar": entry.expression.on_calendar()}
    return {
        f"{entry.name}.{kind}": templates.get_template(f"pass.{kind}.j2").render(values)
        for kind in ("service", "timer")
    }


def render(entry: Entry) -> str:
    return "\n".join(f"# {_folder() / name}\n{text}" for name, text in units(entry).items())


def install(entry: Entry) -> None:
    _folder().mkdir(parents=True, exist_ok=True)
    for name, text in units(entry).items():
        (_folder() / name).write_text(text)
    try:
        _systemctl("daemon-reload")
        _systemctl("enable", f"{entry.name}.timer")
        _systemctl("restart", f"{entry.name}.timer")
    except OrchError:
        _delete(entry.name)
        raise


def remove(name: str) -> None:
    _systemctl("disable", "--now", f"{name}.timer")
    _delete(name)
    _systemctl("daemon-reload")


def names() -> list[str]:
    return sorted(path.stem for path in _folder().glob("orch-*.timer"))


def warnings() -> list[str]:
    if _ask("loginctl", "show-user", str(os.getuid()), "--property=Linger") == "Linger=yes":
        return []
    return [
        "Your timers run only while you are logged in. Run `loginctl enable-linger` to keep them running."
    ]


def _quote(word: str) -> str:
    """systemd expands % and $ even inside quotes."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[\w/.:=-]+", word) else f'"{escaped}"'


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def _delete(name: str) -> None:
    for kind in ("timer", "service"):
        (_folder() / f"{name}.{kind}").unlink(missing_ok=True)


def _ask(*argv: str) -> str | None:
    """None if the program is missing, fails or hangs."""
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def _systemctl(*words: str) -> None:
    command = ["systemctl", "--user", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OrchError(
            f"`{' '.join(command)}` failed: {done.stderr.strip()}. Try from a full login session."
        )
