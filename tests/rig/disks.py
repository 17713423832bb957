"""A small disk of a test's own, which can fail and be mended. Even root cannot write past these faults."""

import os
import subprocess

from . import needs


class Disk:
    """A tmpfs at `path`. Its size is a limit, and takes no memory."""

    def __init__(self, path, options="size=4g,nr_inodes=100k"):
        needs.root()
        self.path, self._options, self._covered = path, options, False
        path.mkdir(parents=True)
        _run("mount", "-t", "tmpfs", "-o", options, "tmpfs", path)

    def make_read_only(self):
        """Covers it with a read-only view, since a disk with a file open for writing cannot be remounted."""
        if not self._covered:
            _run("mount", "--bind", "-o", "ro,private", self.path, self.path)
            self._covered = True

    def use_up_inodes(self):
        self._shrink(lambda use: f"nr_inodes={max(1, use.f_files - use.f_ffree)}")

    def use_up_bytes(self):
        self._shrink(lambda use: f"nr_blocks={max(1, use.f_blocks - use.f_bfree)}")

    def mend(self):
        if self._covered:
            _run("umount", "--lazy", self.path)
            self._covered = False
        _run("mount", "-o", f"remount,{self._options}", self.path)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.mend()
        _run("umount", "--lazy", self.path)

    def _shrink(self, limit):
        self.mend()
        for _ in range(100):  # the kernel refuses a limit that a writer has passed meanwhile
            argv = ["mount", "-o", f"remount,{limit(os.statvfs(self.path))}", self.path]
            if subprocess.run(argv, capture_output=True).returncode == 0:
                return
        raise AssertionError(f"{self.path} cannot be shrunk")


def _run(*argv):
    subprocess.run(argv, check=True)
