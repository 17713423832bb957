"""A machine's present price. A run stores the price of its day, which the user may have corrected since."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ..agent.protocol.notice import Notice
from ..inventory import Host, Inventory
from ..inventory.providers import TELL_PRICES
from ..records import Cell, Machine, model_of
from .table_runs import is_table, newest_price


def update(cells: Iterable[Cell], inventory: Inventory | None) -> None:
    """Gives each cell's machine its present prices, in memory only. Pass all of a host's cells.

    They are the inventory's, or else the newest stored. A rental keeps the rent of its own box, and
    hardware that has been replaced keeps the last prices that were stored with it.
    """
    hosts = inventory.hosts if inventory else {}
    for history in _by_machine(cells):
        _update_machine(history, _entry(history, hosts))


def notes(cells: Iterable[Cell], inventory: Inventory | None) -> list[Notice]:
    """A table's prices and a rental's would be the same with an inventory."""
    ours = (cell.machine for cell in cells if not (cell.run.source or cell.machine.rental))
    if inventory or not any(machine.usd or machine.usd_per_hour for machine in ours):
        return []
    cause = "Prices are those that the runs stored, as no inventory was found"
    return [Notice("stored-prices", f"{cause}. For the present ones, give --inventory.")]


def _by_machine(cells: Iterable[Cell]) -> Iterable[list[Cell]]:
    """Oldest first. One name may stand for our host, boxes that it rented, a table's row or a stranger's."""
    cells = sorted(cells, key=lambda cell: cell.run.recency)
    ours = {(cell.host, _identity(cell.machine)) for cell in cells if not cell.run.source}
    found: dict[tuple[object, ...], list[Cell]] = defaultdict(list)
    for cell in cells:
        machine = cell.machine
        identity = _identity(machine)
        is_ours = not cell.run.source or (identity and (machine.name, identity) in ours)
        found[machine.name, machine.rental is not None, is_ours or identity or None].append(cell)
    return found.values()


def _identity(machine: Machine) -> str | None:
    return machine.probe.machine_id if machine.probe else None


def _entry(history: list[Cell], hosts: dict[str, Host]) -> Host | None:
    """The inventory's host that these cells were measured on."""
    if not (cell := next((cell for cell in reversed(history) if not cell.run.source), None)):
        return None
    host = hosts.get(cell.host) or _cluster_of(cell, hosts)
    return host if host and (host.rent is None) == (cell.machine.rental is None) else None


def _cluster_of(cell: Cell, hosts: dict[str, Host]) -> Host | None:
    host = hosts.get(cell.cluster or "")
    return host if host and host.slurm else None


def _update_machine(history: list[Cell], host: Host | None) -> None:
    # A table, or an attempt that never saw its host, may say nothing of a price.
    telling = (m for cell in reversed(history) if (m := cell.machine).probe or m.usd or m.usd_per_hour)
    present = host or next(telling, history[-1].machine)
    if not host and is_table(history[-1].run):  # one table may give the rent, and another the price
        usd, rent = newest_price(history, "usd"), newest_price(history, "usd_per_hour")
        present = Machine("", usd=usd, usd_per_hour=rent)
    if all((c.machine.usd, c.machine.usd_per_hour) == (present.usd, present.usd_per_hour) for c in history):
        return
    probed = list({id(cell.machine): cell.machine for cell in history if cell.machine.probe}.values())
    last_with = {
        device: {model_of(machine, device): machine for machine in probed}
        for device in {cell.device for cell in history}
    }
    for cell in history:
        machine = cell.machine
        last = last_with[cell.device][model_of(machine, cell.device)] if machine.probe else None
        priced = present if last is None or last is probed[-1] else last
        hourly = _rent(machine, host) if machine.rental else priced.usd_per_hour
        if (priced.usd, hourly) != (machine.usd, machine.usd_per_hour):
            # A copy, since a run's cells share their machine and only some devices may have been replaced.
            cell.machine = replace(machine, usd=priced.usd, usd_per_hour=hourly)


def _rent(machine: Machine, host: Host | None) -> float | None:
    """What a box cost. Only a figure that came from the inventory can be corrected there."""
    box = machine.rental
    assert box
    if not (host and host.rent and host.rent.instance == str(box.instance)):
        return machine.usd_per_hour
    return (box.provider in TELL_PRICES and machine.usd_per_hour) or host.usd_per_hour
