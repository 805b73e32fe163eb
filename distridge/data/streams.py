"""Streams of rows in blocks."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from distridge.numerics.arrays import Array

# Named arrays that hold the same consecutive rows.
Block = dict[str, Array]


def height_of(block: Block) -> int:
    return len(next(iter(block.values())))


def take(block: Block, rows: slice | Array) -> Block:
    return {name: array[rows] for name, array in block.items()}


def join(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def regroup(blocks: Iterable[Block], height: int) -> Iterator[Block]:
    """The same rows in blocks of `height`, but for the last. A row is copied at most once."""
    held: list[Block] = []
    room = height
    for block in blocks:
        while height_of(block) >= room:
            yield join([*held, take(block, slice(room))])
            block, held, room = take(block, slice(room, None)), [], height
        if height_of(block):
            held.append(block)
            room -= height_of(block)
    if held:
        yield join(held)
