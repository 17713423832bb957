"""A random dense system on a torch device. Only one matrix is held: the residual makes it again."""

from __future__ import annotations

import time
from typing import Iterator

import torch

from .device import Device

_BLOCK_BYTES = 64 * 2**20


class GpuSystem:
    def __init__(self, device: Device, n: int) -> None:
        self.device, self.n = device, n
        self.columns = torch.empty(n, n, dtype=torch.float64, device=device.torch)
        self.b = self._random(1, seed=n).mT
        self.x = self.b

    def solve(self) -> float:
        """Fill the matrix, then factor and solve in place. Returns the seconds that those two took."""
        for where, block in self._blocks():
            self.columns[where] = block
        matrix = self.columns.mT  # column-major, which lets torch factor it without a copy
        pivots = torch.empty(self.n, dtype=torch.int32, device=self.device.torch)
        status = torch.empty((), dtype=torch.int32, device=self.device.torch)
        self.device.wait()
        began = time.perf_counter()
        torch.linalg.lu_factor_ex(matrix, out=(matrix, pivots, status))
        self.x = torch.linalg.lu_solve(matrix, pivots, self.b)
        self.device.wait()
        return time.perf_counter() - began

    def norms(self) -> tuple[float, float, float, float]:
        """The infinity norms of Ax - b, A, x and b."""
        product, sizes = torch.zeros_like(self.b), torch.zeros_like(self.b)
        for where, block in self._blocks():
            product += block.mT @ self.x[where]
            sizes += block.abs().sum(0).unsqueeze(1)
        error, a, x, b = (float(vector.abs().max()) for vector in (product - self.b, sizes, self.x, self.b))
        return error, a, x, b

    def _blocks(self) -> Iterator[tuple[slice, torch.Tensor]]:
        width = max(1, _BLOCK_BYTES // (8 * self.n))
        for first in range(0, self.n, width):
            yield slice(first, first + width), self._random(min(width, self.n - first), seed=first)

    def _random(self, columns: int, seed: int) -> torch.Tensor:
        generator = torch.Generator(self.device.torch).manual_seed(seed)
        block = torch.empty(columns, self.n, dtype=torch.float64, device=self.device.torch)
        return block.uniform_(-0.5, 0.5, generator=generator)
