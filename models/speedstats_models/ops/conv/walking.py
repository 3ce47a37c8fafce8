"""What kernels use to follow a `geometry.Walk`, and to get at their working memory."""

from array import array
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from speedstats_models.ops.conv.geometry import Walk
from speedstats_models.ops.conv.tile import ROWS, shifted, tile
from speedstats_models.ops.cpu.runtime import barrier, inlined, share
from speedstats_models.ops.cpu.simd import LANES, load, store

# Gives at least so many floats of uninitialised memory, aligned to a cache line, for the length of one launch.
Workspace: TypeAlias = Callable[[int], Tensor]


class Resident(NamedTuple):
    """Blocks of integers in memory, for kernels to point at."""

    memory: "array[int]"
    addresses: tuple[int, ...]


def resident(*blocks: tuple[int, ...]) -> Resident:
    memory = array("q", chain(*blocks))
    starts = accumulate((len(block) * memory.itemsize for block in blocks[:-1]), initial=memory.buffer_info()[0])
    return Resident(memory, tuple(starts))


@lru_cache(maxsize=1024)
def paths_of(walk: Walk) -> Resident:
    return resident(walk.down, walk.across)


def ceiling(count: int, unit: int) -> int:
    return (count + unit - 1) // unit


def rounded(count: int, unit: int) -> int:
    return ceiling(count, unit) * unit


def even_block(count: int, limit: int, unit: int) -> int:
    """The size, a multiple of `unit`, of the fewest equal blocks of about `limit` at most that cover `count`."""
    return rounded(ceiling(count, ceiling(count, max(limit // unit, 1) * unit)), unit)


@inlined
def part(count: int, unit: int, index: int, parts: int) -> tuple[int, int]:
    """Start and stop of one of several nearly equal parts of `range(count)`, cut at multiples of `unit`."""
    units = (count + unit - 1) // unit
    return units * index // parts * unit, min(units * (index + 1) // parts * unit, count)


@inlined
def locate(down: Any, across: Any, point: int) -> tuple[int, int, int]:
    """Image, row and column of a point."""
    line = point // across.points
    return line // down.points, line % down.points, point - line * across.points


@inlined
def advance(down: Any, across: Any, place: tuple[int, int, int]) -> tuple[int, int, int]:
    image, row, column = place
    if column + 1 < across.points:
        return image, row, column + 1
    return (image, row + 1, 0) if row + 1 < down.points else (image + 1, 0, 0)


@inlined
def source_pixel(down: Any, across: Any, place: tuple[int, int, int], i: int, j: int) -> int:
    """The pixel that tap (i, j) reads, or -1 in the padding."""
    image, row, column = place
    y, x = down.start + row * down.stride + i * down.step, across.start + column * across.stride + j * across.step
    inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
    pixel: int = (image * down.size + y) * across.size + x
    return pixel if inside else -1


@inlined
def target_pixel(down: Any, across: Any, place: tuple[int, int, int]) -> int:
    image, row, column = place
    y, x = down.target + row * down.target_stride, across.target + column * across.target_stride
    pixel: int = (image * down.target_size + y) * across.target_size + x
    return pixel


@inlined
def strided_rows(table: Any, rows: int, step: int) -> None:
    for r in range(ROWS):
        table[r] = min(r, rows - 1) * step


@inlined
def clipped_tile(
    rows: int, width: int, sums: tuple[int, int, int, int], operands: Any, target: Any, targets: Any, spare: Any
) -> None:
    """A tile of any width. `sums` and `operands` are `tile`'s, from taps to accumulate and from source to panel.

    A width that ends inside a vector goes through `spare`, which is room for a tile and for a table of rows.
    """
    taps, depth, step, accumulate = sums
    source, sources, panel = operands
    vectors = (width + LANES - 1) // LANES
    if width % LANES == 0:
        tile(rows, vectors, taps, depth, step, accumulate, source, sources, panel, target, targets)
        return
    values, table = spare
    strided_rows(table, rows, vectors * LANES)
    tile(rows, vectors, taps, depth, step, 0, source, sources, panel, values, table)
    for r in range(rows):
        line = shifted(target, targets[r])
        for c in range(0, width, LANES):
            value = load(values, table[r] + c, LANES)
            store(line, c, width - c, value + load(line, c, width - c) if accumulate else value)


@inlined
def add_up(total: Any, partial: Any, size: int, parts: int) -> None:
    """All threads together add the sums of `parts - 1` others to the first, always in the same order."""
    if parts > 1:
        barrier()
        first, last = share((size + LANES - 1) // LANES)
        for at in range(first * LANES, last * LANES, LANES):
            value = load(total, at, size - at)
            for other in range(parts - 1):
                value += load(partial, other * size + at, size - at)
            store(total, at, size - at, value)
