"""A store on a read-only disk, one of another user's, and one in a group's folder."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from orchestrator import load_results
from orchestrator.errors import BadInput
from orchestrator.store import Store, sharing
from orchestrator.store.database import FILE_NAME, StoreError
from orchestrator.store.ongoing import Ongoing
from tests.rig import made_cells
from tests.rig.cli import Orch
from tests.rig.disks import Disk
from tests.rig.users import GROUP, open_folder, run_as

from .test_migration import restore

ANN, BOB = 61001, 61002


@pytest.fixture
def views(tmp_path):
    """One folder twice: to write in, and on a read-only mount."""
    (writable := tmp_path / "writable").mkdir()
    with Disk(tmp_path / "disk") as disk:
        (read_only := disk.path / "view").mkdir()
        subprocess.run(["mount", "--bind", "-o", "ro", writable, read_only], check=True)
        yield writable, read_only


@pytest.fixture
def shared():
    """A project in a folder that other users can enter."""
    with open_folder() as folder:
        yield (orch := Orch(folder))
        orch.close()


def add(store, host):
    made = made_cells.cell(host)
    store.add_run(made.run, [made])


def hosts(store):
    return [cell.host for cell in store.cells()]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_reading_command_reads_format_1_on_a_read_only_disk(orch, views, tmp_path):
    writable, read_only = views
    restore(writable)
    shutil.copytree(writable, usual := tmp_path / "usual")
    before, host = files(writable), load_results(read_only)["host"][0]
    commands = [
        *(["runs"], ["runs", "1"], ["logs", "1"], ["export"], ["export", "--format", "prometheus"]),
        *(["rank", "--json"], ["compare", "--baseline", host], ["explain", host, host], ["check", "--json"]),
        ["report", "--out", "page.html"],
    ]
    for command in commands:
        theirs = orch("--store", usual, *command, expect=None)
        ours = orch("--store", read_only, *command, expect=theirs.returncode)
        assert ours.stdout == theirs.stdout and "store" not in ours.stderr.partition("orch: ")[2], command
    orch("--store", read_only, "store", "backup", "copy")
    assert orch.json("--store", "copy", "export") == orch.json("--store", usual, "export")
    assert "read-only disk" in orch("--store", read_only, "store", "hide", "1", expect=1).stderr
    with pytest.raises(BadInput, match="read-only disk"):
        Store(read_only / "new")
    assert files(writable) == before


def test_a_reader_names_a_mistyped_store_and_makes_none(orch):
    for command, code in (
        (["runs"], 0),
        (["export"], 0),
        (["report", "--out", "page.html"], 0),
        (["rank"], 2),
    ):
        assert "no store in typo" in orch("--store", "typo", *command, expect=code).stderr
    assert not (orch.dir / "typo").exists()


def test_a_store_that_is_not_there_is_made_only_by_a_write(tmp_path):
    with closing(Store(tmp_path / "new", create=False)) as store:
        assert hosts(store) == [] and not store.folder.exists()
        add(store, "a")
    with closing(Store(tmp_path / "new", create=False)) as store:
        assert hosts(store) == ["a"]
    with pytest.raises(BadInput, match="is a file"):
        Store(store.path)


@pytest.mark.parametrize("index", ["kept", "lost"])
def test_a_log_that_a_killed_writer_left_is_read(views, index):
    writable, read_only = views
    code = (
        "import os, pathlib, sys; from orchestrator.store import Store\n"
        "from tests.rig.made_cells import cell\n"
        "for host in 'ab': (store := Store(pathlib.Path(sys.argv[1]))).add_run((c := cell(host)).run, [c])\n"
        "os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, writable], check=True)
    assert (writable / f"{FILE_NAME}-wal").stat().st_size
    if index == "lost":
        (writable / f"{FILE_NAME}-shm").unlink()
    before = files(writable)
    with closing(Store(read_only)) as store:
        assert hosts(store) == ["a", "b"]
    assert files(writable) == before


def test_a_write_that_was_cut_off_is_not_read(views, tmp_path):
    writable, read_only = views
    (source := tmp_path / "source").mkdir()
    rows = restore(source, journal="DELETE")[1]["cells"]
    with closing(sqlite3.connect(source / FILE_NAME)) as db:
        db.execute("PRAGMA cache_size = 1")  # so that what is not committed reaches the file
        db.execute("UPDATE cells SET workload = 'torn', reason = hex(zeroblob(9000))")
        shutil.copytree(source, writable, dirs_exist_ok=True)
    assert b"torn" in (writable / FILE_NAME).read_bytes()
    with closing(Store(read_only)) as store:
        found = [cell.workload for cell in store.cells()]
    assert len(found) == len(rows) and "torn" not in found


def test_a_reader_without_locks_keeps_up_with_writers_or_says_that_it_could_not(orch, views):
    writable, read_only = views

    def import_(host):
        (orch.dir / "table.csv").write_text(f"host,seconds\n{host},1\n")
        orch("--store", writable, "import", "table.csv")

    import_("a")
    with closing(Store(read_only)) as reader:
        assert hosts(reader) == ["a"]
        import_("b")
        assert hosts(reader) == ["a", "b"]
        with pytest.raises(StoreError, match="Run the command again"), reader.reading():
            hosts(reader)
            import_("c")
        assert hosts(reader) == ["a", "b", "c"]


def test_a_run_that_is_going_is_seen_from_a_read_only_disk(orch, views):
    writable, read_only = views
    made = made_cells.cell("a")
    made.run.finished = None
    with closing(Store(writable)) as writer:
        (ongoing := Ongoing(writer, made.run)).take_control()
        ongoing.create("{}", [made])
        assert "running" in orch("--store", read_only, "runs").stdout
        ongoing.give_up_control()
        assert "interrupted" in orch("--store", read_only, "runs").stdout


def test_another_users_store_is_read_and_a_refusal_names_permissions(shared):
    made_cells.keep(shared, made_cells.cell("a"))
    folder = shared.dir / ".orch"
    (folder / FILE_NAME).chmod(0o644)
    folder.chmod(0o777)  # a reader could make a log here, which the owner could not write
    with closing(shared.store()) as writer:
        add(writer, "in-the-log")
        assert "in-the-log" in run_as(BOB, shared, "logs").stdout
    refusal = run_as(BOB, shared, "store", "hide", "2", expect=1).stderr
    assert f"no permission to write {folder / FILE_NAME} (-rw-r--r-- root:" in refusal and "chmod" in refusal
    assert [path.name for path in folder.iterdir()] == [FILE_NAME]
    (folder / FILE_NAME).chmod(0o600)
    assert "no permission to read" in run_as(BOB, shared, "runs", expect=2).stderr
    folder.chmod(0o700)
    assert "no permission to read" in run_as(BOB, shared, "runs", expect=2).stderr


def test_two_users_share_a_store_in_their_groups_folder(shared):
    os.chown(shared.dir, 0, GROUP)
    shared.dir.chmod(0o775)  # without the setgid bit
    (shared.dir / "data.txt").write_text("x")
    shared.inventory(f"""
        hosts:
          ann: {{local: true, {shared.host_keys("ann")}}}
          bob: {{local: true, {shared.host_keys("bob")}}}
        workloads: {{job: {{command: "cp data.txt out.txt", files: [data.txt], collect: [out.txt]}}}}
    """)
    (shared.dir / "hosts").mkdir()
    (shared.dir / "hosts").chmod(0o1777)
    run = ["run", "--workloads", "job", "--trials", "1", "--hosts"]
    run_as(ANN, shared, *run, "ann")
    run_as(BOB, shared, *run, "bob")
    run_as(BOB, shared, "store", "rename-host", "ann", "anne")

    made = [(folder := shared.dir / ".orch"), *folder.rglob("*")]
    assert [path.read_text() for path in folder.glob("collected/*/anne/*/*/out.txt")] == ["x"]
    assert {path.stat().st_uid for path in made} == {ANN, BOB}
    for path in made:
        status = path.stat()
        assert (status.st_gid, status.st_mode & 0o067) == (GROUP, 0o060), path


def test_the_log_in_a_groups_folder_without_the_setgid_bit_is_the_groups(shared):
    os.chown(shared.dir, 0, GROUP)
    shared.dir.chmod(0o770)
    for _ in ("made", "opened"):
        with closing(Store(shared.dir)):
            found = [(path.stat().st_gid, path.stat().st_mode & 0o060) for path in shared.dir.iterdir()]
        assert found == [(GROUP, 0o060)] * 3


@pytest.mark.parametrize("mode", [0o755, 0o1777])
def test_nothing_is_shared_in_a_folder_of_ones_own_or_of_everyones(tmp_path, mode):
    tmp_path.chmod(mode)
    (private := tmp_path / "private").mkdir(0o700)
    sharing.share_tree(private)
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
