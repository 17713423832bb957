"""Incurring and paying the `after` commands that are owed."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ..errors import BadInput
from ..inventory import Inventory
from ..plan.hooks import Hooks, hooks_of
from ..records import Run
from ..store import Store
from ..store.database import StoreError
from ..store.debts import Debt, forget, owed, save
from . import hook_process

_MOST_AT_ONCE = 32


def debt_of(run: Run, host: str, hooks: Hooks) -> Debt:
    assert run.suite and hooks.after
    how = {"command": hooks.after, "folder": hooks.folder, "timeout": hooks.timeout}
    whose = {"run": run.id, "uid": run.uid, "suite": run.suite, "host": host, "since": run.started}
    return Debt.model_validate(whose | how | {"attended": True})


def incur(store: Store, debt: Debt) -> bool:
    """Stores it, in place of what the suite's earlier runs owe the host. False while one is being paid."""
    with store.transaction():
        for other in _others(store, debt):
            if not other.is_followed(store):
                if other.suite == debt.suite:
                    debt.failure = other.failure  # or an alert would call it resolved meanwhile
                    debt.drained |= other.drained
                    debt.taken_from = [*debt.taken_from, *other.taken_from, other.run]
                    forget(store, [other])
            elif other.stage == "paying":
                return False
        save(store, debt)
    return True


def pay(store: Store, debt: Debt, say: Callable[[str], None]) -> Debt | None:
    """Runs the `after`, or leaves it to a run that still needs the host. Gives it back if it failed."""
    debt = debt.model_copy(update={"stage": "paying"})
    with contextlib.suppress(StoreError), store.transaction():
        for other in _others(store, debt):
            if other.command == debt.command and other.stage == "held" and other.is_followed(store):
                forget(store, [debt])
                say(f"after: left to run {other.run:04d}, which still needs {debt.host}")
                return None
        save(store, debt)
    say(f"after: {debt.shown}")
    debt.failure = hook_process.run(debt.command, debt.host, debt.folder, debt.timeout)
    if debt.failure:
        debt.stage = "failed"
    else:
        say("after: done")
    with contextlib.suppress(StoreError):
        if debt.failure:
            save(store, debt)
        else:
            forget(store, [debt])
    return debt if debt.failure else None


def pay_late(
    store: Store, late: list[Debt], inventory: Callable[[], Inventory], note: Callable[[str], None]
) -> list[Debt]:
    """Pays by the suite's present `after`, which may have been mended. Gives those that failed."""

    def pay_one(debt: Debt) -> Debt | None:
        with contextlib.suppress(BadInput):  # without an inventory, the stored command will do
            if (hooks := hooks_of(inventory(), debt.suite, [debt.host])) and hooks.after:
                now = {"command": hooks.after, "folder": hooks.folder, "timeout": hooks.timeout}
                debt = debt.model_copy(update=now)
        return pay(store, debt, lambda text: note(f"{debt.host}: {text}"))

    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        return list(filter(None, pool.map(pay_one, late)))


def _others(store: Store, debt: Debt) -> list[Debt]:
    return [other for other in owed(store) if other.host == debt.host and other.run != debt.run]
