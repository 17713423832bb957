"""A model, its optimizer and its data on a device: takes training steps, and times nothing but phases."""

from __future__ import annotations

import contextlib
import itertools
import time
from typing import Any, Callable, ContextManager, Iterator

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves, tree_map_only

from . import Training
from .device import Device
from .trial import Fail, Skip

SEED = 0
# Batches are made beforehand and reused. There are enough that caches cannot hold what they touch.
POOL_BATCHES = 256
POOL_BYTES = 64 * 2**20


class Trainer:
    def __init__(
        self,
        build: Callable[[], Training],
        device: Device,
        rank: int = 0,
        devices: int = 1,
        pool: int = POOL_BATCHES,
    ) -> None:
        torch.manual_seed(SEED)
        self.training = training = build()
        if not isinstance(training, Training):
            raise Fail(f"`build` returned {type(training).__name__}. It must return an orch_harness.Training")
        self.device = device
        self.model = training.model.to(device.torch).train()
        self.optimizer = (training.optimizer or torch.optim.Adam)(self.model.parameters())
        # From the default scale, the first steps would overflow and be skipped.
        is_fp16 = device.precision == "fp16"
        self.scaler = torch.amp.GradScaler(device.torch.type, init_scale=1024.0) if is_fp16 else None
        self.pool = _draw(training, pool, pin=device.is_gpu)
        # Ranks deal one stream between them, so together they see what one process with accumulation sees.
        self._batches: Iterator[Any] = itertools.islice(itertools.cycle(self.pool), rank, None, devices)
        self._shared = _share(self.model, device) if devices > 1 else None
        torch.manual_seed(SEED + 1 + rank)

    def step(self) -> None:
        if self._shared is None:
            for _ in range(self.training.accumulation):
                self._backward(self._forward(self.model, self._place(next(self._batches))))
        else:
            for left in reversed(range(self.training.accumulation)):
                with self._alone() if left else contextlib.nullcontext():
                    self._backward(self._forward(self._shared, self._place(next(self._batches))))
        self._update()

    def phases(self, seconds: float) -> dict[str, float]:
        """Seconds a step in each phase, waiting for the device after each. Ranks exchange nothing here."""
        totals = dict.fromkeys(("data", "forward", "backward", "optimizer"), 0.0)

        def timed(phase: str, action: Callable[[], Any]) -> Any:
            began = time.perf_counter()
            outcome = action()
            self.device.wait()
            totals[phase] += time.perf_counter() - began
            return outcome

        def one_batch() -> None:
            batch = timed("data", lambda: self._place(next(self._batches)))
            loss = timed("forward", lambda: self._forward(self.model, batch))
            timed("backward", lambda: self._backward(loss))

        steps = 0
        self.device.wait()
        while sum(totals.values()) < seconds:
            with self._alone():
                for _ in range(self.training.accumulation):
                    one_batch()
            timed("optimizer", self._update)
            steps += 1
        return {phase: total / steps for phase, total in totals.items()}

    def loss(self) -> float:
        """The loss on the first batch, with fixed dropout, so that only the weights can change it."""
        with torch.no_grad(), torch.random.fork_rng([self.device.torch] if self.device.is_gpu else []):
            torch.manual_seed(SEED)
            return float(self._forward(self.model, self._place(self.pool[0])))

    def checksum(self) -> float:
        """A digest of the weights, which is not finite if any of them is not."""
        return sum(
            float(weights.detach().abs().max() + weights.detach().mean())
            for weights in self.model.parameters()
        )

    @contextlib.contextmanager
    def checking_precision(self) -> Iterator[None]:
        """Skip the cell if a recurrent layer runs in fp16 under bf16 autocast, as cuDNN's can."""
        other = {"bf16": torch.float16, "fp16": torch.bfloat16}.get(self.device.precision)

        def check(layer: nn.Module, _: Any, output: Any) -> None:
            if getattr(tree_leaves(output)[0], "dtype", None) == other:
                name = type(layer).__name__
                raise Skip(
                    f"torch runs {name} in {other} here, although {self.device.precision} was asked for"
                )

        layers = [layer for layer in self.model.modules() if other and isinstance(layer, nn.RNNBase)]
        hooks = [layer.register_forward_hook(check) for layer in layers]
        yield
        for hook in hooks:
            hook.remove()

    def _place(self, batch: Any) -> Any:
        if not self.device.is_gpu:
            return batch
        return tree_map_only(Tensor, lambda tensor: tensor.to(self.device.torch, non_blocking=True), batch)

    def _forward(self, model: nn.Module, batch: Any) -> Tensor:
        inputs, targets = batch
        with self.device.autocast():
            return self.training.loss(model(*inputs) if isinstance(inputs, tuple) else model(inputs), targets)

    def _backward(self, loss: Tensor) -> None:
        if self.training.accumulation > 1:
            loss = loss / self.training.accumulation
        (self.scaler.scale(loss) if self.scaler else loss).backward()

    def _update(self) -> None:
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()

    def _alone(self) -> ContextManager[Any]:
        return contextlib.nullcontext() if self._shared is None else self._shared.no_sync()


def _draw(training: Training, most: int, pin: bool) -> list[Any]:
    pool, size = [], 0
    for batch in itertools.islice(training.batches, most):
        if not (isinstance(batch, (tuple, list)) and len(batch) == 2):
            raise Fail("each of `batches` must be a pair: (inputs, targets)")
        pool.append(tree_map_only(Tensor, Tensor.pin_memory, batch) if pin else batch)
        size += sum(
            leaf.numel() * leaf.element_size() for leaf in tree_leaves(batch) if isinstance(leaf, Tensor)
        )
        if size > POOL_BYTES:
            break
    if not pool:
        raise Fail("`batches` is empty. It must give at least one (inputs, targets) pair")
    return pool


def _share(model: nn.Module, device: Device) -> DistributedDataParallel:
    sparse = any(getattr(layer, "sparse", False) for layer in model.modules())
    if sparse and device.is_gpu:
        raise Skip("NCCL cannot sum sparse gradients across cards")
    ids = [device.torch] if device.is_gpu else None
    return DistributedDataParallel(model, device_ids=ids, gradient_as_bucket_view=not sparse)
