"""Loops and branches. Where runs disagree, all go on together, and a mask keeps those that have left unchanged."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlearn.compiler.arrays import (
    MOST_IN_REGISTERS,
    Array,
    External,
    Index,
    Lazy,
    Memory,
    Registers,
    both,
    fits_registers,
    vector_axis,
)
from jaxlearn.compiler.graph import Node, Variable
from jaxlearn.compiler.ir import Cell, Value

if TYPE_CHECKING:
    from jaxlearn.compiler.emitter import Emitter

# A scan of at most this many nodes in all is written out.
_UNROLLED_NODES = 200


class _Cells:
    """A small array that a loop or a branch changes."""

    def __init__(self, emitter: "Emitter", first: Array, varying: bool) -> None:
        self._emitter = emitter
        self._first = first
        lanes = emitter.lanes if varying else 1
        self._cells = [Cell(first.at(index).spread(lanes)) for index in np.ndindex(first.shape)]
        self.varying = varying

    def again(self) -> Registers:
        return Registers(self._emitter, self._first.shape, self._first.dtype, [cell.get() for cell in self._cells])

    def set(self, values: Sequence[Value], mask: Value | None) -> None:
        for cell, value in zip(self._cells, values, strict=True):
            cell.set(value, mask if self.varying else None)


_Slot = _Cells | Memory


def _slots(emitter: "Emitter", variables: Sequence[Variable], arrays: Sequence[Array]) -> list[_Slot]:
    """Places for `variables` that hold `arrays` to begin with, in their own memory where nothing else reads it."""
    slots: list[_Slot] = []
    for place, (variable, array) in enumerate(zip(variables, arrays, strict=False)):
        varying = variable in emitter.varying
        if fits_registers(variable.shape, varying):
            slots.append(_Cells(emitter, array, varying))
        else:
            slots.append(emitter.writable(array, varying, [*arrays[:place], *arrays[place + 1 :]]))
    return slots


def _assign(emitter: "Emitter", slots: Sequence[_Slot], arrays: Sequence[Array], mask: Value | None) -> None:
    """Gives each slot its new array, as if all at once."""
    small = []
    large: list[tuple[Memory, Array]] = []
    for slot, array in zip(slots, arrays, strict=True):
        if isinstance(slot, _Cells):
            small.append((slot, [array.at(index) for index in np.ndindex(array.shape)]))
        elif not (isinstance(array, Memory) and array.buffer is slot.buffer and array.strides == slot.strides):
            large.append((slot, array))

    groups: dict[Any, list[tuple[Memory, Array]]] = {}
    for slot, array in large:
        groups.setdefault((slot.shape, slot.varying, slot.axis), []).append((slot, array))
    while groups:
        key = next((key for key in groups if not _spoiled_by(key, groups)), None)
        if key is None:
            # Every group would spoil something, so what the first would spoil is computed elsewhere beforehand.
            key = next(iter(groups))
            for other, number in _spoiled_by(key, groups):
                slot, array = groups[other][number]
                groups[other][number] = slot, emitter.computed(array)
        _write_together(emitter, groups.pop(key))
    for slot, values in small:
        slot.set(values, mask)


def _spoiled_by(key: Any, groups: dict[Any, list[tuple[Memory, Array]]]) -> list[tuple[Any, int]]:
    """The arrays that writing one group would change before they are read."""
    written = {slot.buffer for slot, _ in groups[key]}
    return [
        (other, number)
        for other, pairs in groups.items()
        for number, (_, array) in enumerate(pairs)
        if written & (array.shuffles if other == key else array.buffers)
    ]


def _write_together(emitter: "Emitter", pairs: Sequence[tuple[Memory, Array]]) -> None:
    """Writes arrays of one shape in one loop, so that what their formulas share is computed once."""
    first = pairs[0][0]
    active = emitter.active if first.varying else None

    def write(index: Index) -> None:
        values = [array.at(index) for _, array in pairs]
        for (slot, _), value in zip(pairs, values, strict=True):
            slot.put(index, value, active if slot.padded else both(active, emitter.tail))

    cost = sum(array.cost + 2 for _, array in pairs)
    emitter.each(first.shape, write, None if first.varying else first.axis, cost)


@contextlib.contextmanager
def _only_for(emitter: "Emitter", mask: Value | None) -> Iterator[None]:
    outer = emitter.active
    emitter.active = outer if mask is None else mask
    yield
    emitter.active = outer


def _row(emitter: "Emitter", array: Array, turn: Any) -> Array:
    axis = array.axis - 1 if array.axis else None
    return emitter.store(Lazy(array.shape[1:], array.dtype, lambda index: array.at((turn, *index)), [array], axis))


def emit_scan(emitter: "Emitter", node: Node, arrays: list[Array]) -> list[Array]:
    (body,) = node.blocks
    length = node.params["length"]
    carried = node.params["carried"]
    unrolled = length <= 1 or (length <= MOST_IN_REGISTERS and length * _weight(node) <= _UNROLLED_NODES)
    inputs = [emitter.cheap(array).sparse() for array in arrays[carried:]]
    # The rows of an input are read on every turn, so no update may take its memory.
    emitter.live |= {(node, number): array for number, array in enumerate(inputs)}
    stacks = [_stack(emitter, variable, unrolled) for variable in node.outputs[carried:]]

    def take_turn(count: Any, carry: Sequence[Array]) -> list[Array]:
        turn = (length - 1) - count if node.params["reverse"] else count
        results = emitter.block(body, [*carry, *(_row(emitter, array, turn) for array in inputs)], carried)
        for stack, row in zip(stacks, results[carried:], strict=True):
            if isinstance(stack, External):
                emitter.export(stack, row, (turn,))
            else:
                emitter.copy_into(stack, row, lambda index: (turn, *index))
        return results[:carried]

    if unrolled:
        carry = arrays[:carried]
        for count in range(length):
            carry = take_turn(count, carry)
    else:
        slots = _slots(emitter, body.parameters[:carried], arrays[:carried])
        with emitter.code.loop(length) as count, emitter.repeating():
            _assign(emitter, slots, take_turn(count, [slot.again() for slot in slots]), None)
        carry = [slot.again() for slot in slots]
    for number in range(len(inputs)):
        del emitter.live[node, number]
    for stack in stacks:
        stack.seal()
    return [*carry, *stacks]


def _weight(node: Node) -> int:
    """The nodes in a scan's body. One with loops or large arrays gains nothing from being written out."""
    nodes = node.blocks[0].nodes
    plain = all(not own.blocks and all(array.size <= MOST_IN_REGISTERS for array in own.outputs) for own in nodes)
    return len(nodes) if plain else _UNROLLED_NODES


def _stack(emitter: "Emitter", variable: Variable, unrolled: bool) -> Registers | Memory | External:
    """The array that a scan writes row by row. A large result of the kernel is written straight to its place."""
    varying = variable in emitter.varying
    shape = variable.shape
    if unrolled and fits_registers(shape, varying):
        return Registers(emitter, shape, variable.dtype, [emitter.code.constant(0, variable.dtype)] * variable.size)
    if variable in emitter.results and variable.size > emitter.LARGEST_STAGED_RESULT:
        return emitter.results[variable]
    axis = None if varying else vector_axis(shape[1:])
    return emitter.empty(shape, variable.dtype, varying, None if axis is None else axis + 1)


def emit_while(emitter: "Emitter", node: Node, arrays: list[Array]) -> list[Array]:
    test, body = node.blocks
    slots = _slots(emitter, body.parameters, arrays)
    # A counter that is the same for all the runs that are left stays uniform. Each run keeps its last value apart.
    exits = {
        place: _Cells(emitter, arrays[place], varying=True)
        for place, (inside, outside) in enumerate(zip(body.parameters, node.outputs, strict=True))
        if outside in emitter.varying and inside not in emitter.varying
    }
    diverges = test.results[0] in emitter.varying
    everyone = emitter.code.constant(True, test.results[0].dtype) if emitter.active is None else emitter.active
    running = Cell(everyone.spread(emitter.lanes)) if diverges else None

    with emitter.code.forever() as end, emitter.repeating():
        carry = [slot.again() for slot in slots]
        emitter.live |= {(node, number): array for number, array in enumerate(carry)}
        (answer,) = emitter.block(test, carry)
        for number in range(len(carry)):
            del emitter.live[node, number]
        goes_on = answer.at(())
        mask = None
        if running is not None:
            mask = goes_on = goes_on & running.get()
            running.set(mask)
        emitter.code.jump_if(~goes_on.any(), end)
        with _only_for(emitter, mask):
            results = emitter.block(body, carry, len(carry))
            for place, cells in exits.items():
                cells.set([results[place].at(index) for index in np.ndindex(results[place].shape)], mask)
            _assign(emitter, slots, results, mask)
    return [exits.get(place, slot).again() for place, slot in enumerate(slots)]


def emit_cond(emitter: "Emitter", node: Node, index: Array, dying: Sequence[Variable]) -> list[Array]:
    """`dying` are the outer variables that nothing reads afterward, so that a branch may update them in place."""
    code = emitter.code
    choice = index.at(())
    diverges = choice.lanes > 1
    # Two branches may both run. They can share a varying array, since each writes only its own lanes.
    given = {variable: emitter.live[variable] for variable in dying if emitter.live[variable].varying or not diverges}
    emitter.reserved += [buffer for array in given.values() for buffer in array.buffers]
    slots: list[Any] = []
    for variable in node.outputs:
        varying = variable in emitter.varying
        blank = emitter.filled(variable.shape, code.constant(0, variable.dtype))
        slots.append(_Cells(emitter, blank, varying) if fits_registers(variable.shape, varying) else None)

    last = len(node.blocks) - 1
    for number, branch in enumerate(node.blocks):
        taken = both(choice >= number if number else None, choice <= number if number < last else None)
        taken = code.constant(True, np.dtype(bool)) if taken is None else taken
        mask = both(taken, emitter.active) if diverges else None
        emitter.live |= given
        with code.when(taken if mask is None else mask.any()), _only_for(emitter, mask):
            results = emitter.block(branch, [], len(slots), list(given))
            for place, (variable, result) in enumerate(zip(node.outputs, results, strict=True)):
                if slots[place] is None:
                    others = [*results[:place], *results[place + 1 :]]
                    slots[place] = emitter.writable(result, variable in emitter.varying, others)
                    results[place] = slots[place]
            _assign(emitter, slots, results, mask)
    return [slot.again() for slot in slots]
