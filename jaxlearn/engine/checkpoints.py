"""Loops that reverse mode can pass through: of fixed lengths, with a carry stored only now and then."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxlearn.core.graph import Value
from jaxlearn.core.measure import SETTLE_EVERY
from jaxlearn.engine.lanes import Lanes
from jaxlearn.engine.program import Program, count_bytes

# Up to this many, the segments' carries take less memory than replaying one segment does.
_FEW_SEGMENTS = 32
_REARRANGEMENTS = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose"})


def play_differentiably(
    program: Program, lanes: Lanes, values: Sequence[Value | None], carry: list[Array], stops: Array, longest: int
) -> tuple[list[Array], list[Array]]:
    """Plays from 0 rounds to each of `stops`, which are at most `longest` apart, and exactly that if there is one.

    Reverse mode stores a carry for each of about `sqrt(longest / 64)` groups of segments, and replays what is within.
    """
    # Segments that divide the rounds evenly need no mask.
    even = [size for size in range(min(longest, SETTLE_EVERY), SETTLE_EVERY // 3, -1) if not longest % size]
    length = even[0] if even else min(max(longest, 1), SETTLE_EVERY)
    segments = math.ceil(longest / length)
    size = math.isqrt(segments) if segments > _FEW_SEGMENTS else 1
    shape, exact = (math.ceil(segments / size), size, length), len(stops) == 1 and not longest % length
    batched = []

    def read(done: Array) -> tuple[Array, list[Array]]:
        # In reverse mode each reading costs as much as the whole input, so those of all the rounds are made at once.
        def rows_at(count: Array) -> list[Array]:
            rows = [lanes.evaluate(reading, [*values, Value(count, False)])[0] for reading in program.readings]
            batched[:] = [row.batched for row in rows]
            return [row.array for row in rows]

        counts = done + jnp.arange(math.prod(shape), dtype=jnp.int32)
        rows = [own.reshape(*shape, *own.shape[1:]) for own in jax.vmap(rows_at)(counts)]
        return done + size * length * jnp.arange(shape[0], dtype=jnp.int32), rows

    def play_until(carry: list[Array], interval: tuple[Array, Array, Any]) -> Any:
        done, stop, rows = interval

        def play_round(carry: list[Array], now: tuple[Array, list[Array]]) -> list[Array]:
            after = lanes.stage(program.rest, values, carry, now[0], list(map(Value, now[1], batched)))
            return after if exact else [lax.select(now[0] < stop, *both) for both in zip(after, carry, strict=True)]

        def play_segment(carry: list[Array], now: tuple[Array, list[Array]]) -> list[Array]:
            counts = now[0] + jnp.arange(length, dtype=jnp.int32)
            # A step with loops of its own has its own checkpoints.
            body = play_round if lanes.loop_bound else _lean(play_round)
            carry = lax.scan(lambda *both: (body(*both), None), carry, (counts, now[1]))[0]
            return lanes.stage(program.settle, values, carry, now[0])

        def play_group(carry: list[Array], now: tuple[Array, list[Array]]) -> list[Array]:
            if size == 1:
                return play_segment(carry, (now[0], [own[0] for own in now[1]]))
            firsts = now[0] + length * jnp.arange(size, dtype=jnp.int32)
            return _replayed(play_segment, carry, (firsts, now[1]), None if exact and not segments % size else stop)

        carry = _replayed(play_group, carry, read(done) if rows is None else rows, None if exact else stop)
        return carry, lanes.stage(program.report, values, carry, stop)

    dones, most = jnp.pad(stops[:-1], (1, 0)), count_bytes({var for own in program.readings for var in own.reads}) // 4
    # Where the stops are regular, all their rows take no more room than the input itself.
    rows = jax.vmap(read)(dones) if len(stops) * math.prod(shape) <= 2 * most else None
    return lax.scan(play_until, carry, (dones, stops, rows))


def _lean(body: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps reverse mode from storing, for each round, a vector that has been spread to the size of a matrix."""

    def worth_storing(primitive: Any, *_: Any, **__: Any) -> bool:
        return primitive.name not in _REARRANGEMENTS

    return jax.checkpoint(body, prevent_cse=False, policy=worth_storing)  # pyright: ignore[reportPrivateImportUsage]


def _replayed(body: Callable[[Any, Any], Any], carry: Any, parts: tuple[Array, Any], stop: Array | None) -> Any:
    """Scans over parts that each come with their first round, and skips those from `stop` on."""

    @functools.partial(jax.checkpoint, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    def guarded(carry: Any, part: tuple[Array, Any]) -> tuple[Any, None]:
        return body(carry, part) if stop is None else lax.cond(
            part[0] < stop, body, lambda own, _: own, carry, part
        ), None

    return lax.scan(guarded, carry, parts)[0]
