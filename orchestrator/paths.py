"""Where the data folders are: inside the package when installed, beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_DATA = PACKAGE if (PACKAGE / "workloads").is_dir() else PACKAGE.parent

AGENT = PACKAGE / "agent"
WORKLOADS = _DATA / "workloads"
TEMPLATES = _DATA / "templates"
