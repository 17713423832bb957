"""What a test needs of the machine. Without it the test is skipped, but in CI it fails."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}; .ci/run should have provided it")
    pytest.skip(reason)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return path or missing(f"{name} is not installed")


def root():
    if os.geteuid() != 0:
        missing("needs root, to make namespaces or start system daemons")


def shared(relative):
    path = REPOSITORY.parent / "shared" / relative
    if not path.exists():
        missing(f"../shared/{relative} is absent")
    return path
