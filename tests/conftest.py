import pytest

from .rig import needs
from .rig.cli import Orch

_SLOWEST = (
    "tests/health/test_check_simulation",
    "tests/system/",
    "tests/workloads/",
    "tests/run/",
    "tests/rentals/",
)


def pytest_collection_modifyitems(items):
    """Puts the slow files first, so that the workers end together."""
    items.sort(key=lambda item: [*map(item.nodeid.startswith, _SLOWEST), True].index(True))


@pytest.fixture
def orch(tmp_path):
    driver = Orch(tmp_path)
    yield driver
    driver.close()


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    from .rig.sshd import Sshd

    needs.program("sshd")
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server
