"""usage: python -m orch_harness FILE [NAME=VALUE]... [device=gpu] [quick=true]"""

from __future__ import annotations

import os
import platform
import sys
import tempfile
import traceback

from . import cores, events, isa, memory, torchrun, workload
from .trial import Fail, Result, Skip, Trial, load, under_torchrun


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0].startswith("-"):
        print(__doc__, file=sys.stderr)
        return 2
    trial = Trial()
    try:
        trial = load(arguments[1:])
        result = _run(trial, arguments)
    except Skip as skip:
        if trial.local_rank == 0:
            events.emit({"event": "skip", "reason": str(skip)})
        return 0
    except Fail as failure:
        print(failure, file=sys.stderr)
        events.emit_failure(str(failure))
        return 1
    except Exception as error:
        traceback.print_exc()
        events.emit_failure(_reason(trial, error))
        return 1
    if trial.local_rank == 0:
        _report(trial, result)
    return 0


def _run(trial: Trial, arguments: list[str]) -> Result:
    isa.check(trial)
    torchrun.check(trial)
    if torchrun.is_needed(trial) and not under_torchrun():
        cores.choose(trial, 0)  # skips now what every rank would skip later
        torchrun.become(trial, arguments)
    isa.apply(trial)
    cores.apply(trial)
    # Or torch compiles some kernels with Triton, which needs a C compiler that only some hosts have.
    os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
    # MIOpen must write its kernels somewhere, and a container may have no home to write to.
    if not os.access(os.path.expanduser("~"), os.W_OK):
        for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR"):
            os.environ.setdefault(name, os.path.join(tempfile.gettempdir(), f"miopen-{os.getuid()}"))
    module = workload.load(arguments[0])
    if hasattr(module, "build"):
        from . import training

        return training.measure(trial, module.build)
    return workload.call(module.measure, trial.params, trial=trial)


def _reason(trial: Trial, error: Exception) -> str:
    if "miopenStatus" in str(error):
        return f"{error}"[:200] + ". MIOpen compiles kernels, and needs C++ headers: sudo apt install g++"
    if not memory.ran_out(error):
        return f"{type(error).__name__}: {error}".splitlines()[0][:300]
    advice = "Use a smaller size or batch, or a narrower precision"
    if trial.on_gpu and not isinstance(error, MemoryError) and "CPUAllocator" not in str(error):
        card = trial.gpus[0] if trial.gpus else {}
        size = f" ({memory.gib(card['memory_bytes'])} on {card['name']})" if card.get("memory_bytes") else ""
        return f"out of GPU memory{size}. {advice}"
    return f"out of memory ({memory.gib(memory.free_bytes(trial))} free). {advice}"


def _report(trial: Trial, result: Result) -> None:
    libraries = {"python": platform.python_version()}
    for name in ("torch", "numpy", "scipy"):
        if name in sys.modules:
            libraries[name] = str(sys.modules[name].__version__)
    libraries.update(trial.details.pop("libraries", {}))
    details = {"device": "cpu", "peak_memory_bytes": memory.peak_bytes(), **trial.details, **result.details}
    if details["device"] != trial.device:
        result.wrong = f"it ran on the {details['device']}, and the {trial.device} was asked for"
    event = {
        "event": "result",
        "value": result.value,
        "valid": result.wrong is None,
        "details": {**details, "libraries": libraries},
        "warnings": trial.warnings,
        "carry": trial.carry,
    }
    events.emit({**event, "reason": result.wrong} if result.wrong else event)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
