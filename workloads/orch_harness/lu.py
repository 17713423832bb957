"""Blocked LU with partial pivoting and look-ahead, over single-threaded BLAS calls.

It gains on LAPACK's dgetrf in three ways. The matrix is row-major, so swapping rows copies whole cache
lines. As in HPL, b is one more column, so L is never stored or swapped. And the block's small triangle
is inverted once, because multiplying by it is several times faster than solving with it.
"""

from __future__ import annotations

from concurrent.futures import Executor, Future
from typing import Any, Callable

import numpy

from .blas import Blas

_PANELS = 3  # how many factored panels are alive at once
_TILE = 128  # rows transposed at a time, to stay in cache


class Panel:
    """A block of columns, factored in a column-major copy, and the update that it owes the others."""

    def __init__(self, blas: Blas, rows: numpy.ndarray, block: int) -> None:
        self.blas, self.rows = blas, rows
        self.n, self.stride = rows.shape
        self.columns = numpy.empty((min(block, self.n), self.stride))

    def factor(self, first: int) -> None:
        self.first, self.height = first, self.n - first
        self.width = width = min(len(self.columns), self.height)
        source, copy = self.rows[first:, first : first + width], self.columns[:width, : self.height]
        for row in range(0, self.height, _TILE):
            copy[:, row : row + _TILE] = source[row : row + _TILE].T
        pivots = numpy.zeros(width, dtype=self.blas.integer)
        self.blas.call("dgetrf", self.height, width, copy, self.stride, pivots, 0)
        source[:width] = copy[:, :width].T
        self.inverse = copy[:, :width].copy()
        self.blas.call("dtrtri", "L", "U", width, self.inverse, width, 0)

        origin: dict[int, int] = {}
        for row, pivot in enumerate((pivots - 1).tolist()):
            origin[row], origin[pivot] = origin.get(pivot, pivot), origin.get(row, row)
        self.to_top = numpy.array([origin.pop(row) for row in range(width)])
        self.displaced_to = numpy.array(list(origin), dtype=int)
        self.displaced_from = numpy.array(list(origin.values()), dtype=int)

    def update(self, left: int, right: int) -> None:
        """The BLAS is column-major, so it sees every row-major block transposed."""
        part, width, across = self.rows[self.first :, left:right], self.width, right - left
        top = part[self.to_top]
        part[self.displaced_to] = part[self.displaced_from]
        self.blas.call("dtrmm", "R", "L", "T", "U", across, width, 1.0, self.inverse, width, top, across)
        part[:width] = top
        if self.height > width:
            sizes = (across, self.height - width, width)
            factors = (top, across, self.columns[:, width:], self.stride)
            self.blas.call("dgemm", "N", "T", *sizes, -1.0, *factors, 1.0, part[width:], self.stride)


def solve(blas: Blas, rows: numpy.ndarray, pool: Executor, threads: int) -> numpy.ndarray:
    """`rows` holds A with b as column n, and is overwritten. `pool` must start tasks in the order given."""
    n, stride = rows.shape
    size = _block_size(n, threads)
    edges = [*range(0, n, size), n, n + 1]  # of the column blocks; b is the last
    blocks = len(edges) - 1
    panels = [Panel(blas, rows, size) for _ in range(_PANELS)]
    writer: dict[int, Future[None]] = {}  # the task that last changes each block
    readers: list[list[Future[None]]] = [[] for _ in panels]

    def after(needs: list[Future[None]], work: Callable[..., None], *arguments: Any) -> Future[None]:
        def task() -> None:
            for need in needs:
                need.result()
            work(*arguments)

        return pool.submit(task)

    def advance(panel: Panel, following: Panel, block: int) -> None:
        panel.update(edges[block], edges[block + 1])
        following.factor(edges[block])

    writer[0] = after([], panels[0].factor, 0)
    for step in range(blocks - 1):
        this, following = step % _PANELS, (step + 1) % _PANELS
        start = step + 1
        readers[this] = []
        if start < blocks - 1:  # look ahead: the next panel is factored while the rest is updated
            needs = [writer[step], *readers[following], *([writer[start]] if step else [])]
            writer[start] = after(needs, advance, panels[this], panels[following], start)
            readers[this].append(writer[start])
            start += 1
        for group in _groups(start, blocks, threads):
            needs = list({writer[block] for block in (step, *group) if block in writer})
            done = after(needs, panels[this].update, edges[group.start], edges[group.stop])
            writer.update(dict.fromkeys(group, done))
            readers[this].append(done)
    writer[blocks - 1].result()

    x = rows[:, n].copy()
    blas.call("dtrsv", "L", "T", "N", n, rows, stride, x, 1)
    return x


def _block_size(n: int, threads: int) -> int:
    """Wider blocks multiply faster, but take longer to factor, which one thread does alone."""
    if n < 3000:
        return 128
    return 384 if n >= 4000 * threads else 256


def _groups(start: int, stop: int, threads: int) -> list[range]:
    """Wide enough for the BLAS to run at full speed, and enough of them that no thread waits."""
    count = stop - start
    parts = min(count, 2 * threads)
    return [range(start + count * i // parts, start + count * (i + 1) // parts) for i in range(parts)]
