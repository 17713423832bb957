"""The chaos test of tests/rentals/test_lying_provider.py, at length. It checks agreement, not speed."""

import argparse
import shutil
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig import leaks
from tests.rig.cli import Orch

from .pairs import figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=12, help="a run mostly waits for the provider")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="orch-leaks-"))

    def attempt(seed: int) -> leaks.Outcome | None:
        orch = Orch(folder / str(seed))
        try:
            outcome = leaks.one_run(orch, seed)
        except Exception:
            outcome, problem = None, traceback.format_exc()[-3000:]
        else:
            problem = "" if outcome.clean else str(outcome)
        finally:
            orch.close()
        if problem:
            print(f"seed {seed} failed; its files are in {orch.dir}\n{problem}", flush=True)
        else:
            shutil.rmtree(orch.dir)
        return outcome

    with ThreadPoolExecutor(options.at_once) as pool:
        attempts = list(pool.map(attempt, range(options.first_seed, options.first_seed + options.runs)))
    outcomes = [outcome for outcome in attempts if outcome]
    faults = Counter(fault for outcome in outcomes for fault in outcome.faults)
    print("faults tried:", dict(sorted(faults.items())))
    figure(f"leaks: faults dealt in {options.runs} runs", faults.total())
    figure("leaks: boxes made", sum(outcome.boxes for outcome in outcomes))
    figure("leaks: trials stored", sum(outcome.trials for outcome in outcomes))
    for title, count in {
        "trials lost or doubled": sum(len(outcome.lost_or_doubled) for outcome in outcomes),
        "leftovers": sum(len(outcome.leftovers) for outcome in outcomes),
        "boxes leaked in silence": sum(len(outcome.silent_leaks) for outcome in outcomes),
        "strangers' boxes touched": sum(len(outcome.strangers_touched) for outcome in outcomes),
        "runs that hung or crashed": attempts.count(None),
    }.items():
        figure(f"leaks: {title}", count, "<= 0")
    if not any(folder.iterdir()):
        folder.rmdir()


if __name__ == "__main__":
    main()
