"""Benchmark a matrix of machines. `load_results` is the only part meant to be imported."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas

__all__ = ["load_results"]


def load_results(store: "str | os.PathLike[str] | None" = None) -> "pandas.DataFrame":
    """One row per cell of every run, oldest first. The store's folder defaults as it does for `orch`."""
    from pathlib import Path

    from .exchange.flat_export import as_frame
    from .exchange.json_export import judged
    from .paths import default_store
    from .redact import Secrets
    from .store import Store
    from .store.database import FILE_NAME

    beside_inventory = default_store(Path(os.environ.get("ORCH_INVENTORY") or "inventory.yaml"))
    folder = Path(store or os.environ.get("ORCH_STORE") or beside_inventory).expanduser()
    if not (folder / FILE_NAME).exists():
        raise FileNotFoundError(f"There is no store in {folder}. Pass the folder that holds {FILE_NAME}.")
    opened = Store(folder)
    try:
        return as_frame(judged(opened, opened.cells()), Secrets())
    finally:
        opened.close()
