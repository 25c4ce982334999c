"""The operations that a network is described in, once, for every runtime that we write files for.

Shapes are those of one example, of up to three axes. In the file every tensor has four, and the
first is the batch: a GPU delegate takes it for that, whatever it holds.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fc_tf.model.head import Array

AXES = 4
Shape = tuple[int, ...]

_ROTATION = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 4) / 4
"""Hadamard's matrix, of 16 by 16."""
_MIXED = len(_ROTATION)


class Node(NamedTuple):
    tensor: int
    shape: Shape


Operand = Node | Array | float


def padded(shape: Sequence[int]) -> Shape:
    """As the file has it, for a batch of one."""
    return (1,) * (AXES - len(shape)) + tuple(shape)


class Graph(ABC):
    """It works out the shapes, and a subclass writes each operation down."""

    @abstractmethod
    def input(self, shape: Sequence[int], dtype: str = "float32") -> Node:
        """One example, as a batch of one, named `images`. Its values come out as floats."""

    @abstractmethod
    def finish(self, outputs: Mapping[str, Node]) -> bytes:
        """The file."""

    def apply(self, name: str, *operands: Operand) -> Node:
        """An operation on each element, by LiteRT's name for it, with broadcasting."""
        shape = np.broadcast_shapes(*map(_shape, operands))
        return Node(self._elementwise(name, operands, shape), shape)

    def gelu(self, x: Node, approximate: bool) -> Node:
        return Node(self._gelu(x, approximate), x.shape)

    def softmax(self, x: Node) -> Node:
        return Node(self._softmax(x), x.shape)

    def mean(self, x: Node, axis: int) -> Node:
        """The axis stays, with a length of 1."""
        return self._reduced("MEAN", x, axis)

    def max(self, x: Node, axis: int) -> Node:
        return self._reduced("REDUCE_MAX", x, axis)

    def centred(self, x: Node, axis: int = -1) -> Node:
        return self.apply("SUB", x, self.mean(x, axis))

    def over_rms(self, x: Node, epsilon: Operand) -> Node:
        squares = self.apply("ADD", self.mean(self.apply("SQUARE", x), -1), epsilon)
        return self.apply("MUL", x, self.apply("RSQRT", squares))

    def layer_norm(self, x: Node, scale: Array, offset: Array, epsilon: float) -> Node:
        scaled = self.apply("MUL", self.over_rms(self.centred(x), epsilon), scale)
        return self.apply("ADD", scaled, offset)

    def attention(self, projections: Node, heads: int, query: Node | None = None) -> Node:
        """From queries, keys and values side by side; or from the last two, and a `query`."""
        width = query.shape[1] if query else projections.shape[1] // 3

        def by_head(rows: Node) -> list[Node]:
            x = self.transpose(self.reshape(rows, rows.shape[0], -1, width // heads), 1, 0, 2)
            return [self.part(x, slice(at, at + heads)) for at in range(0, x.shape[0], heads)]

        queries, keys, values = (by_head(query) if query else []) + by_head(projections)
        queries = self.apply("MUL", queries, queries.shape[-1] ** -0.5)
        shares = self.softmax(self.matmul(queries, keys, transpose_b=True))
        return self.reshape(self.transpose(self.matmul(shares, values), 1, 0, 2), -1, width)

    def unit(self, x: Node) -> Node:
        return self.apply("MUL", self.over_rms(x, 1e-16), x.shape[-1] ** -0.5)

    def reshape(self, x: Node, *shape: int) -> Node:
        rest = -math.prod(x.shape) // math.prod(shape)
        shape = tuple(rest if length == -1 else length for length in shape)
        is_same = padded(shape) == padded(x.shape)
        return Node(x.tensor if is_same else self._reshape(x, padded(shape)), shape)

    def transpose(self, x: Node, *axes: int) -> Node:
        shape, leading = tuple(x.shape[axis] for axis in axes), AXES - len(axes)
        order = [*range(leading), *(leading + axis for axis in axes)]
        return Node(self._transpose(x, order, shape), shape)

    def part(self, x: Node, *slices: slice) -> Node:
        """`x[slices]`"""
        every = [*slices, *[slice(None)] * (len(x.shape) - len(slices))]
        ranges = [range(length)[one] for length, one in zip(x.shape, every, strict=True)]
        starts = [0] * (AXES - len(ranges)) + [one.start for one in ranges]
        shape = tuple(map(len, ranges))
        return Node(self._slice(x, starts, shape), shape)

    def concatenate(self, parts: Sequence[Operand], axis: int) -> Node:
        shape = list(_shape(parts[0]))
        shape[axis] = sum(_shape(part)[axis] for part in parts)
        return Node(self._concatenate(parts, _in_file(axis, shape), tuple(shape)), tuple(shape))

    def matmul(self, a: Operand, b: Operand, transpose_b: bool = False) -> Node:
        """Of two stacks of matrices."""
        shape = (*_shape(a)[:-1], _shape(b)[-2 if transpose_b else -1])
        return Node(self._matmul(a, b, transpose_b, shape), shape)

    def dense(self, x: Node, kernel: Array, bias: Array | None = None, exact: bool = False) -> Node:
        """Rows times a `kernel` of [out, in]. It may be rounded to 8 bits, unless `exact`."""
        shape = (*x.shape[:-1], len(kernel))
        bias = np.zeros(len(kernel)) if bias is None else bias
        return Node(self._dense(x, kernel, bias, exact, shape), shape)

    def _may_round(self, x: Node, exact: bool) -> bool:
        """Whether a graph of 8 bits takes this product in them."""
        return not exact and not x.shape[-1] % _MIXED and self._gains(x)

    def _gains(self, x: Node) -> bool:
        """Whether 8 bits are worth their error. They make a single row no faster."""
        return x.shape[0] > 1

    def _rotated(self, x: Node, kernel: Array) -> tuple[Node, Array]:
        """A row is rounded on a scale that its largest value sets, and in a transformer a few
        channels dwarf the rest. Rotating rows and kernel alike spreads those over their
        neighbours, and leaves the product as it is (Ashkboos et al. 2024, QuaRot).
        """
        rows = self.dense(self.reshape(x, -1, _MIXED), _ROTATION, exact=True)
        kernel = (kernel.reshape(-1, _MIXED) @ _ROTATION).reshape(kernel.shape)
        return self.reshape(rows, *x.shape), kernel

    def _reduced(self, name: str, x: Node, axis: int) -> Node:
        axis %= len(x.shape)
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return Node(self._reduce(name, x, _in_file(axis, shape), shape), shape)

    @abstractmethod
    def _elementwise(self, name: str, operands: Sequence[Operand], shape: Shape) -> int:
        """Like each below, it returns its tensor, of this `shape`. Axes are the file's."""

    @abstractmethod
    def _gelu(self, x: Node, approximate: bool) -> int: ...

    @abstractmethod
    def _softmax(self, x: Node) -> int: ...

    @abstractmethod
    def _reduce(self, name: str, x: Node, axis: int, shape: Shape) -> int: ...

    @abstractmethod
    def _reshape(self, x: Node, shape: Shape) -> int: ...

    @abstractmethod
    def _transpose(self, x: Node, order: Sequence[int], shape: Shape) -> int: ...

    @abstractmethod
    def _slice(self, x: Node, starts: Sequence[int], shape: Shape) -> int: ...

    @abstractmethod
    def _concatenate(self, parts: Sequence[Operand], axis: int, shape: Shape) -> int: ...

    @abstractmethod
    def _matmul(self, a: Operand, b: Operand, transpose_b: bool, shape: Shape) -> int: ...

    @abstractmethod
    def _dense(self, x: Node, kernel: Array, bias: Array, exact: bool, shape: Shape) -> int: ...


def _shape(value: Operand) -> Shape:
    return value.shape if isinstance(value, Node) else np.shape(value)


def _in_file(axis: int, shape: Sequence[int]) -> int:
    return axis % len(shape) + AXES - len(shape)
