"""A random dense system in main memory. Only one matrix is held: the residual makes it again."""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy

from . import lu
from .blas import Blas
from .trial import Trial

_BLOCK_BYTES = 2**20


class Solver(NamedTuple):
    blas: Blas
    method: str  # the library's own "dgetrf", or our "look-ahead" over its kernels

    @property
    def name(self) -> str:
        return f"{self.blas.name} {self.method}"


def solvers(libraries: list[Blas]) -> list[Solver]:
    ours = [Solver(blas, "look-ahead") for blas in libraries if blas.set_threads]
    return [Solver(blas, "dgetrf") for blas in libraries] + ours


class CpuSystem:
    def __init__(self, trial: Trial, n: int) -> None:
        self.trial, self.n = trial, n
        # Rows have room for b and start on cache lines, an odd number apart so as not to evict each other.
        stride = ((n + 8) // 8 | 1) * 8
        raw = numpy.empty(n * stride + 8)  # numpy asks the kernel for huge pages
        start = -raw.ctypes.data % 64 // 8
        self.rows = raw[start : start + n * stride].reshape(n, stride)
        self.height = max(1, _BLOCK_BYTES // (8 * n))
        self.b = numpy.random.default_rng([n]).random(n) - 0.5
        self.x = self.b

    def solve(self, solver: Solver) -> float:
        """Fill the matrix, then factor and solve in place. Returns the seconds that those two took."""
        blas, n, stride = solver.blas, self.n, self.rows.shape[1]
        threads = blas.threads or self.trial.threads
        with self._pool(self.trial.threads) as pool:  # the first touch spreads the rows over NUMA nodes
            list(pool.map(self._fill, range(0, n, self.height)))
        self.rows[:, n] = self.b
        began = time.perf_counter()
        if solver.method == "dgetrf":
            self.x, pivots = self.b.copy(), numpy.zeros(n, dtype=blas.integer)
            # LAPACK sees the transpose. Its last argument, a status, is not read: the residual tells more.
            blas.call("dgetrf", n, n, self.rows, stride, pivots, 0)
            blas.call("dgetrs", "T", n, 1, self.rows, stride, pivots, self.x, n, 0)
        else:
            with blas.single_threaded(), self._pool(threads) as pool:
                self.x = lu.solve(blas, self.rows, pool, threads)
        return time.perf_counter() - began

    def norms(self) -> tuple[float, float, float, float]:
        """The infinity norms of Ax - b, A, x and b, found without the BLAS that is on trial."""
        product, sizes = numpy.empty(self.n), numpy.empty(self.n)

        def add_up(first: int) -> None:
            block, where = self._block(first), slice(first, first + self.height)
            product[where] = numpy.einsum("ij,j->i", block, self.x)
            sizes[where] = numpy.abs(block, out=block).sum(axis=1)

        with self._pool(self.trial.threads) as pool:
            list(pool.map(add_up, range(0, self.n, self.height)))
        error, a, x, b = (float(abs(vector).max()) for vector in (product - self.b, sizes, self.x, self.b))
        return error, a, x, b

    def _fill(self, first: int) -> None:
        self.rows[first : first + self.height, : self.n] = self._block(first)

    def _block(self, first: int) -> numpy.ndarray:
        random = numpy.random.default_rng([self.n, 1 + first])
        block = random.random((min(self.height, self.n - first), self.n))
        block -= 0.5
        return block

    def _pool(self, threads: int) -> ThreadPoolExecutor:
        free = self.trial.cpus[::-1]

        def take_a_cpu() -> None:
            if free:
                os.sched_setaffinity(0, [free.pop()])  # this thread only

        return ThreadPoolExecutor(threads, initializer=take_a_cpu)
