"""Reads a function of one run, and estimates what it costs in each layout."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxlearn.compiler import dataflow, scalars
from jaxlearn.compiler.arrays import MOST_IN_REGISTERS, fits_registers, vector_axis
from jaxlearn.compiler.emitter import check_call, check_dtype, check_node
from jaxlearn.compiler.expansions import EXPANSIONS
from jaxlearn.compiler.graph import Block, Node, Variable, flatten
from jaxlearn.compiler.ir import Unsupported
from jaxlearn.compiler.machine import Processor

# A `while` loop is assumed to take this many turns, which makes the innermost loops count the most.
_TYPICAL_TURNS = 16
_VIEWS = frozenset({"broadcast_in_dim", "iota", "reshape", "rev", "slice", "squeeze", "transpose"})
_UPDATES = {"dynamic_update_slice": 1, "scatter": 2}

_LEVEL_1_BYTES = 2**15
_LEVEL_2_BYTES = 2**19
# Lanes may take this much scratch memory on each thread. Beyond it, runs go one at a time.
_MOST_LANE_BYTES = 2**26


class Program:
    """The graph of a closed jaxpr, once it is known that the compiler can take all of it.

    Attributes:
        constants: Its large constants, which the kernel takes as arguments after the function's own.
    """

    def __init__(self, closed: Any) -> None:
        if closed.effects:
            raise Unsupported("it prints or calls back")
        self.function = flatten(closed, _expand)
        dataflow.simplify(self.function)
        for node in self.function.all_nodes():
            check_node(node)
        for variable in self.function.results:
            check_dtype(variable.dtype)
        read = dict.fromkeys(self.function.read())
        self.used = [variable in read for variable in self.function.parameters]
        self.constants = [own for own in read if own.constant is not None and own.size > MOST_IN_REGISTERS]

        self._sources = dataflow.sources(self.function)
        for node in self.function.all_nodes():
            if node.name == "while":
                # Only a small carry can stay uniform within a loop that the runs leave at different times.
                test, body = node.blocks
                for variable in body.parameters:
                    if not fits_registers(variable.shape, varying=False):
                        self._sources[variable] += test.results

    def varying(self, batched: Sequence[bool]) -> set[Variable]:
        """The variables that differ between runs, given the arguments that do."""
        pairs = zip(self.function.parameters, batched, strict=True)
        return dataflow.downstream(self._sources, [variable for variable, flag in pairs if flag])

    @functools.cached_property
    def weighted_nodes(self) -> list[tuple[Node, int]]:
        """Each node that does any work, with the number of times that it is expected to run."""
        return list(_weighted(self.function, 1))

    @functools.cached_property
    def work(self) -> int:
        """Roughly how many instructions a run takes, if each `while` loop takes a few turns."""
        return sum(turns * _entries(node) * scalars.cost(node.name) for node, turns in self.weighted_nodes)

    def lanes(self, batched: Sequence[bool], runs: int, threads: int, processor: Processor) -> int:
        """How many runs to put in a block: one, with the lanes along its arrays, or whole vectors of them."""
        varying = self.varying(batched)
        floats = [
            own.dtype.itemsize for node, _ in self.weighted_nodes for own in node.outputs if own.dtype.kind == "f"
        ]
        itemsize = max(floats, default=4)
        native = processor.vector_bytes // itemsize
        most_turns = max((turns for _, turns in self.weighted_nodes), default=1)

        alone = 0.0
        together = 0.0
        read_often: set[Variable] = set()
        for node, turns in self.weighted_nodes:
            entries = _entries(node)
            cost = turns * scalars.cost(node.name)
            shape = max((*node.inputs, *node.outputs), key=lambda own: own.size).shape
            along = _vector_cost(node, entries, shape, native)
            alone += cost * along
            together += cost * (entries if node.outputs[0] in varying else along)
            if turns * _TYPICAL_TURNS >= most_turns:
                read_often.update(own for own in node.inputs if own in varying and own.size <= entries)

        largest = max((own.size for own in read_often), default=0)
        dense_bytes = sum(own.size for own in read_often if 2 * own.size > largest > MOST_IN_REGISTERS) * itemsize
        held = sum(
            own.size
            for node in self.function.all_nodes()
            if node.blocks
            for own in node.outputs[: node.params.get("carried")]
        )
        if held * itemsize * native > _MOST_LANE_BYTES:
            return 1
        together *= _cache_penalty(dense_bytes * native) / _cache_penalty(dense_bytes)
        if -(-runs // (native * threads)) * together >= -(-runs // threads) * alone:
            return 1
        # On small arrays, a second vector gives the processor work while it waits for the first.
        doubled = largest <= MOST_IN_REGISTERS and runs >= 8 * native * threads
        return 2 * native if doubled else native


def _weighted(block: Block, turns: int) -> Iterator[tuple[Node, int]]:
    for node in block.nodes:
        repeats = _TYPICAL_TURNS if node.name == "while" else node.params.get("length", 1)
        for inner in node.blocks:
            yield from _weighted(inner, turns * repeats)
        if not node.blocks and node.name not in _VIEWS:
            yield node, turns


def _entries(node: Node) -> int:
    """How many numbers a node computes, or terms it combines."""
    if node.name == "dot_general":
        contracted = node.params["dimension_numbers"][0][0]
        return node.outputs[0].size * math.prod(node.inputs[0].shape[axis] for axis in contracted)
    for prefix, operand in _UPDATES.items():
        if node.name.startswith(prefix):
            return node.inputs[operand].size
    return node.inputs[0].size if node.name.startswith("reduce") else node.outputs[0].size


def _vector_cost(node: Node, entries: int, shape: tuple[int, ...], native: int) -> float:
    """The instructions for `entries` numbers of a uniform array."""
    axis = vector_axis(shape)
    if axis is None or entries == 1 or node.name.startswith(("gather", "scatter")):
        return entries
    vectors = entries / shape[axis] * -(-shape[axis] // native)
    # Each result goes through memory, and a reduction then waits for its sum across the lanes.
    return 1.5 * vectors + (20 if node.name.startswith(("reduce", "dot")) else 1)


def _cache_penalty(size: int) -> float:
    """How much slower a loop is for reading `size` bytes on each turn."""
    if size <= _LEVEL_1_BYTES:
        return 1
    return 1.5 if size <= _LEVEL_2_BYTES else 4


def _expand(name: str, avals: tuple[Any, ...], params: dict[str, Any]) -> Any:
    if name == "bitcast_convert_type" and avals[0].dtype.itemsize != params["new_dtype"].itemsize:
        name = "bitcast_between_sizes"
    if name not in EXPANSIONS:
        return None
    check_call(name, EXPANSIONS[name], len(avals), tuple(params))
    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return jax.make_jaxpr(functools.partial(EXPANSIONS[name], **params))(*shapes)
