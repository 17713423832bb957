"""A random dense system in main memory. Only one matrix is held: the residual makes it again."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import numpy

from .blas import Blas
from .trial import Trial

_BLOCK_BYTES = 2**20


class CpuSystem:
    def __init__(self, trial: Trial, n: int, stride: int | None = None) -> None:
        self.trial, self.n = trial, n
        # Columns start on cache lines, an odd number of them apart, so that they do not evict each other.
        self.stride = stride or ((n + 7) // 8 | 1) * 8
        raw = numpy.empty(n * self.stride + 8)
        start = -raw.ctypes.data % 64 // 8
        self.columns = raw[start : start + n * self.stride].reshape(n, self.stride)
        self.width = max(1, _BLOCK_BYTES // (8 * n))
        self.b = numpy.random.default_rng([n]).random(n) - 0.5
        self.x = self.b.copy()

    def solve(self, blas: Blas) -> float:
        """Fill the matrix, then factor and solve in place. Returns the seconds that those two took."""

        def fill(firsts: range) -> None:
            for first in firsts:
                self.columns[first : first + self.width, : self.n] = self._block(first)

        self._on_every_core(fill)
        n, self.x = self.n, self.b.copy()
        pivots = numpy.zeros(n, dtype=blas.integer)
        began = time.perf_counter()
        # A singular matrix shows in the residual, so LAPACK's last argument, its status, is not read.
        blas.call("dgetrf", n, n, self.columns, self.stride, pivots, 0)
        blas.call("dgetrs", "N", n, 1, self.columns, self.stride, pivots, self.x, n, 0)
        return time.perf_counter() - began

    def norms(self) -> tuple[float, float, float, float]:
        """The infinity norms of Ax - b, A, x and b, found without the BLAS that is on trial."""

        def sums(firsts: range) -> Any:
            product, sizes = numpy.zeros(self.n), numpy.zeros(self.n)
            for first in firsts:
                block = self._block(first)
                product += numpy.einsum("ji,j->i", block, self.x[first : first + self.width])
                sizes += numpy.abs(block, out=block).sum(axis=0)
            return product, sizes

        product, sizes = numpy.sum(self._on_every_core(sums), axis=0)
        error, a, x, b = (
            float(numpy.abs(vector).max()) for vector in (product - self.b, sizes, self.x, self.b)
        )
        return error, a, x, b

    def _block(self, first: int) -> numpy.ndarray:
        block = numpy.random.default_rng([self.n, 1 + first]).random(
            (min(self.width, self.n - first), self.n)
        )
        block -= 0.5
        return block

    def _on_every_core(self, work: Callable[[range], Any]) -> list[Any]:
        """Deal the blocks out. The first touch also spreads the matrix over the NUMA nodes."""
        threads = self.trial.threads

        def part(index: int) -> Any:
            if self.trial.cpus:
                os.sched_setaffinity(0, [self.trial.cpus[index]])  # this thread only
            return work(range(index * self.width, self.n, threads * self.width))

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(part, range(threads)))
