"""Where things are. The data folders lie inside the package when installed, and beside it in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_DATA = PACKAGE if (PACKAGE / "workloads").is_dir() else PACKAGE.parent

AGENT = PACKAGE / "agent"
WORKLOADS = _DATA / "workloads"
TEMPLATES = _DATA / "templates"


def default_store(inventory: Path) -> Path:
    return inventory.parent / ".orch"
