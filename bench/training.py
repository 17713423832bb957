"""The harness against a bare torch loop, and our BERT against that of `transformers`.

Both sides take turns in one process, so they share its threads and its allocator.
Usage: python -m bench.training [--quick] [WORKLOAD]...
"""

import importlib
import itertools
import sys
import time
from collections.abc import Callable
from typing import Any

from orchestrator.paths import WORKLOADS

from . import pairs

sys.path.insert(0, str(WORKLOADS))

from orch_harness import Training, cores, isa, timing, workload
from orch_harness.trial import Skip, Trial

# The large models take small batches here. That shortens a step, which can only make the harness look worse.
PARAMS: dict[str, dict[str, Any]] = {
    "gru_tagger": {},
    "lstm": {},
    "tabular": {},
    "skipgram": {},
    "transformer": {"tokens": 256},
    "bert": {"batch": 2},
}
SECONDS = 0.5


def trainer_for(build: Callable[[], Training], trial: Trial) -> Any:
    from orch_harness.device import Device
    from orch_harness.trainer import Trainer

    trainer = Trainer(build, Device(trial))
    trainer.step()
    return trainer


def on_harness(trainer: Any) -> Callable[[], float]:
    return lambda: timing.steps_per_second(timing.repeat(trainer.step, SECONDS))


def bare_loop(trainer: Any, bf16: bool = False) -> Callable[[], float]:
    """On the trainer's own model and data, so that only the loop differs."""
    import torch

    training, model, optimizer = trainer.training, trainer.model, trainer.optimizer
    batches = itertools.cycle(trainer.pool)

    def loss_of(inputs: Any, targets: Any) -> Any:
        return training.loss(model(*inputs) if isinstance(inputs, tuple) else model(inputs), targets)

    forward = torch.autocast("cpu", torch.bfloat16)(loss_of) if bf16 else loss_of

    def steps_per_second() -> float:
        steps, began = 0, time.perf_counter()
        while time.perf_counter() - began < SECONDS:
            for _ in range(training.accumulation):
                forward(*next(batches)).backward()
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        return steps / (time.perf_counter() - began)

    steps_per_second()
    return steps_per_second


def with_their_bert(training: Training) -> Training:
    """The same data, loss and optimizer."""
    from transformers import BertConfig, BertForSequenceClassification

    ours, loss = training.model, training.loss
    width = ours.pool.in_features
    sizes = {"hidden_size": width, "num_attention_heads": width // 64, "intermediate_size": 4 * width}
    config = BertConfig(num_labels=1, num_hidden_layers=len(ours.layers), **sizes)
    training.model = BertForSequenceClassification(config)
    training.loss = lambda output, targets: loss(output.logits.squeeze(1), targets)
    return training


def main(names: list[str], quick: bool) -> None:
    trial = Trial(quick=quick)
    isa.apply(trial)
    cores.apply(trial)

    def builder(name: str, params: dict[str, Any]) -> Callable[[], Training]:
        return lambda: workload.call(importlib.import_module(name).build, params, quick=quick)

    for name in names:
        trainer = trainer_for(builder(name, PARAMS[name]), trial)
        title = f"{name} on the harness / bare loop"
        pairs.compare(title, on_harness(trainer), bare_loop(trainer), ">= 0.98", budget_s=30)
    for precision in ("fp32", "bf16") if "bert" in names else ():
        trial.params["precision"] = precision
        build, title = builder("bert", {}), f"bert / transformers' BERT, {precision}"
        try:
            ours = on_harness(trainer_for(build, trial))
        except Skip as skip:
            print(f"{title}: not measured; {skip}")
            continue
        theirs = bare_loop(
            trainer_for(lambda build=build: with_their_bert(build()), trial), bf16=precision == "bf16"
        )
        pairs.compare(title, ours, theirs, ">= 1.0", pairs=7, budget_s=60)


if __name__ == "__main__":
    main([word for word in sys.argv[1:] if word != "--quick"] or list(PARAMS), "--quick" in sys.argv)
