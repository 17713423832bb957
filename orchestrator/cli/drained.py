"""The warning of hosts that a suite has left drained."""

from ..store.database import has_store
from .context import Workspace
from .summary import tell


def warn(workspace: Workspace) -> None:
    from ..health.drained import warnings
    from ..store import debts

    if has_store(workspace.store_dir):
        for warning in warnings(debts.overdue(workspace.store())):
            tell(workspace, warning, "bold red")
