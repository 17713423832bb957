"""The chaos test of tests/system/test_chaos.py, at length. It checks agreement, not speed."""

import argparse
import shutil
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig import chaos
from tests.rig.cli import Orch
from tests.rig.sshd import Sshd

from .pairs import figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=2)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="orch-chaos-"))

    def attempt(seed: int) -> list[str] | None:
        orch = Orch(folder / str(seed))
        try:
            dealt = chaos.one_run(orch, sshd, seed)
        except Exception:
            print(
                f"seed {seed} failed; its files are in {orch.dir}\n{traceback.format_exc()[-3000:]}",
                flush=True,
            )
            return None
        finally:
            orch.close()
        shutil.rmtree(orch.dir)
        return dealt

    seeds = range(options.first_seed, options.first_seed + options.runs)
    with Sshd(folder / "sshd") as sshd, ThreadPoolExecutor(options.at_once) as pool:
        outcomes = list(pool.map(attempt, seeds))
    print("faults tried:", dict(Counter(fault for dealt in outcomes for fault in dealt or [])))
    figure(
        f"chaos: runs of {options.runs} that lost, doubled or left something", outcomes.count(None), "<= 0"
    )
    if None not in outcomes:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
