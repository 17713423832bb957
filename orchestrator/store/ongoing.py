"""A run while it is going. Every change is one transaction, so the controller may die at any moment."""

import fcntl
import json
import time
from collections.abc import Iterable
from typing import IO

from ..records import Cell, Json, Machine, Run, Status, Trial
from . import Store, rows

PLANNED, LAUNCHED, DONE = "planned", "launched", "done"
_MACHINE = "(SELECT id FROM machines WHERE run = :run AND name = :name)"
_OPEN = f"status IN ('{Status.PENDING}', '{Status.UNREACHABLE}')"  # an unreachable host may come back


class Ongoing:
    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run = store, run
        self._lock: IO[str] | None = None

    def create(self, plan: str, cells: Iterable[Cell]) -> None:
        """`cells` stand in for each host's real ones until it has been seen."""
        with self.store.transaction() as db:
            self.store.add_run(self.run, cells)
            db.execute("UPDATE runs SET plan = ? WHERE id = ?", (plan, self.run.id))
            db.execute("UPDATE machines SET stage = ? WHERE run = ?", (PLANNED, self.run.id))

    def take_control(self) -> bool:
        """One process at a time drives a run. The lock dies with it."""
        folder = self.store.folder / "locks"
        folder.mkdir(exist_ok=True)
        lock = (folder / self.run.uid).open("a")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return False
        self._lock = lock
        return True

    def is_controlled(self) -> bool:
        if not self.take_control():
            return True
        self.give_up_control()
        return False

    def give_up_control(self) -> None:
        if self._lock:
            if not self.unfinished():
                (self.store.folder / "locks" / self.run.uid).unlink(missing_ok=True)
            self._lock.close()
            self._lock = None

    def plan(self) -> str | None:
        with self.store.reading() as db:
            return db.execute("SELECT plan FROM runs WHERE id = ?", (self.run.id,)).fetchone()[0]

    def unfinished(self) -> dict[str, str]:
        """The stage of each host that is not done."""
        with self.store.reading() as db:
            query = "SELECT name, stage FROM machines WHERE run = ? AND stage != ? ORDER BY id"
            return dict(map(tuple, db.execute(query, (self.run.id, DONE))))

    def tally(self) -> tuple[int, dict[str, int]]:
        """The number of hosts, and of cells by status."""
        with self.store.reading() as db:
            hosts = db.execute("SELECT count(*) FROM machines WHERE run = ?", (self.run.id,)).fetchone()[0]
            query = "SELECT status, count(*) FROM cells JOIN machines ON machines.id = machine WHERE run = ?"
            return hosts, dict(map(tuple, db.execute(f"{query} GROUP BY status", (self.run.id,))))

    @property
    def cancelled(self) -> bool:
        with self.store.reading() as db:
            return bool(db.execute("SELECT cancelled FROM runs WHERE id = ?", (self.run.id,)).fetchone()[0])

    def cancel(self) -> None:
        """From here on no host can be launched."""
        with self.store.transaction() as db:
            db.execute("UPDATE runs SET cancelled = 1 WHERE id = ?", (self.run.id,))
            for name, stage in self.unfinished().items():
                if stage == PLANNED:
                    self.close_host(name, Status.CANCELLED, "cancelled before it started")

    def replace_cells(self, machine: Machine, cells: Iterable[Cell]) -> bool:
        """Gives the cells their ids. False if the host was cancelled meanwhile."""
        with self.store.transaction() as db:
            key = self._key(machine.name)
            if db.execute(f"SELECT stage FROM machines WHERE id = {_MACHINE}", key).fetchone()[0] != PLANNED:
                return False
            db.execute(f"DELETE FROM cells WHERE machine = {_MACHINE}", key)
            machine_id = rows.save_machine(db, self.run, machine, PLANNED)
            for cell in cells:
                rows.insert_cell(db, machine_id, cell)
        return True

    def launch(self, name: str, job: Json) -> None:
        """Written before the agent is asked to start, which is safe to ask again."""
        with self.store.transaction() as db:
            db.execute(
                f"UPDATE machines SET stage = :stage, job = :job WHERE id = {_MACHINE}",
                self._key(name, stage=LAUNCHED, job=rows.dump(job)),
            )

    def job(self, name: str) -> tuple[Json | None, int]:
        """What the host was launched with, and how much of its journal is stored."""
        with self.store.reading() as db:
            query = f"SELECT job, journal_offset FROM machines WHERE id = {_MACHINE}"
            job, offset = db.execute(query, self._key(name)).fetchone()
        return job and json.loads(job), offset

    def collect(
        self,
        name: str,
        trials: list[tuple[int, Trial]],
        ends: list[tuple[int, Status, str | None]],
        offset: int,
    ) -> None:
        with self.store.transaction() as db:
            for cell, trial in trials:
                rows.insert_trial(db, cell, trial)
            for cell, status, reason in ends:
                db.execute(
                    f"UPDATE cells SET status = ?, reason = ? WHERE id = ? AND {_OPEN}",
                    (status, reason, cell),
                )
            db.execute(
                f"UPDATE machines SET journal_offset = :at WHERE id = {_MACHINE}", self._key(name, at=offset)
            )

    def update_machine(self, machine: Machine) -> None:
        with self.store.transaction() as db:
            rows.save_machine(db, self.run, machine, LAUNCHED)

    def mark_open_cells(self, name: str, status: Status, reason: str | None) -> None:
        with self.store.transaction() as db:
            db.execute(
                f"UPDATE cells SET status = :status, reason = :reason WHERE machine = {_MACHINE} AND {_OPEN}",
                self._key(name, status=status, reason=reason),
            )

    def close_host(self, name: str, status: Status, reason: str) -> None:
        """Its cells that have not ended get this status."""
        with self.store.transaction() as db:
            key = self._key(name, stage=DONE)
            if db.execute(f"SELECT stage FROM machines WHERE id = {_MACHINE}", key).fetchone()[0] != DONE:
                self.mark_open_cells(name, status, reason)
                db.execute(f"UPDATE machines SET stage = :stage, job = NULL WHERE id = {_MACHINE}", key)

    def has_open_cells(self, name: str) -> bool:
        with self.store.reading() as db:
            query = f"SELECT 1 FROM cells WHERE machine = {_MACHINE} AND {_OPEN}"
            return bool(db.execute(query, self._key(name)).fetchone())

    def add_warning(self, name: str, warning: Json, cell: int | None = None) -> None:
        """To one cell of the host, or to all."""
        with self.store.transaction() as db:
            db.execute(
                "UPDATE cells SET warnings = json_insert(warnings, '$[#]', json(:warning)) "
                f"WHERE machine = {_MACHINE} AND id = coalesce(:cell, id)",
                self._key(name, warning=rows.dump(warning), cell=cell),
            )

    def relabel_as_score(self, name: str, cell: int) -> None:
        """For a workload with no `metric:` whose result turns out not to be a time."""
        message = (
            "Its result is not a time, so it is taken as a score where higher is better. Declare a `metric:`."
        )
        with self.store.transaction() as db:
            db.execute(
                "UPDATE cells SET metric = 'score', unit = '', higher_is_better = 1 WHERE id = ?", (cell,)
            )
            self.add_warning(name, {"kind": "undeclared-metric", "message": message}, cell)

    def finish(self, bill_usd: float | None) -> None:
        """The run has an end only once every host is done."""
        self.run.finished = self.run.finished or (None if self.unfinished() else time.time())
        self.run.bill_usd = self.run.bill_usd if bill_usd is None else bill_usd
        with self.store.transaction() as db:
            values = (self.run.finished, self.run.bill_usd, self.run.id)
            db.execute("UPDATE runs SET finished = ?, bill_usd = ? WHERE id = ?", values)

    def _key(self, name: str, **more: object) -> dict[str, object]:
        return {"run": self.run.id, "name": name, **more}
