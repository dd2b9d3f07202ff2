"""Works out at which rounds a call stops to record, and whether the history will fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_array, as_count, is_traced


class Recording(NamedTuple):
    """When a call of `rounds` rounds records.

    Attributes:
        stops: After how many of this call's rounds to keep each entry; traced if it has to be.
        longest: A bound on the rounds between two stops, the end included.
        ok: False if traced stops turn out to be out of order or range.
        wanted: Whether a history was asked for, even an empty one.
        keeps_carry: Whether the last carry is needed.
    """

    rounds: int
    stops: Any
    longest: int
    ok: Any = True
    wanted: bool = True
    keeps_carry: bool = True

    def unrecorded(self) -> "Recording":
        """The same steps, with only their last report kept."""
        return Recording(self.rounds, np.zeros(0, np.int32), self.rounds, wanted=False, keeps_carry=False)


class Results(NamedTuple):
    """The packed arrays of a finished call. The history has a time axis after the batch axes."""

    carry: list[Array]
    report: list[Array]
    history: list[Array]


def plan_recording(record: Any, played: Any, rounds: int, entry_bytes: int) -> Recording:
    """Reads `record`, whose rounds count from the start of the run, for a call that follows `played` rounds."""
    played = played if is_traced(played) else int(played)
    if record is None:
        return Recording(rounds, np.zeros(0, np.int32), rounds, wanted=False)
    if np.ndim(record) == 0:
        return _every(as_count(record, "record", least=1), played, rounds, entry_bytes)

    wanted = as_array(record, "record", "index")
    if wanted.ndim != 1:
        raise ValueError(f"record must be a number or a list of rounds, got shape {wanted.shape}")
    check_history(len(wanted), entry_bytes)
    if is_traced((wanted, played)):
        stops = wanted - played
        in_order = (jnp.diff(stops, prepend=0, append=rounds) >= 0).all()
        return Recording(rounds, jax.lax.cummax(jnp.clip(stops, 0, rounds)), rounds, in_order)
    stops = np.asarray(wanted) - np.int32(played)
    gaps = np.diff(stops, prepend=0, append=rounds)
    if (gaps < 0).any():
        raise ValueError(
            f"record must list rounds from {played} to {played + rounds} in increasing order, "
            f"got {np.array2string(np.asarray(wanted), threshold=8)}"
        )
    return Recording(rounds, stops, int(gaps.max()))


def _every(period: int, played: Any, rounds: int, entry_bytes: int) -> Recording:
    if not is_traced(played):
        count = (played + rounds) // period - played // period
    elif rounds % period == 0:
        count = rounds // period
    else:
        raise ValueError(
            f"when a traced run is resumed, record={period} must divide rounds={rounds}, "
            "or the length of the history would be unknown"
        )
    check_history(count, entry_bytes)
    stops = period * np.arange(count, dtype=np.int32) + (period - played % period)
    return Recording(rounds, stops, min(period, rounds))


def check_history(entries: int, entry_bytes: int) -> None:
    """Raises unless there is room for so many entries."""
    advice = "thin it with a larger record=, or list what to keep"
    check_fits(entries * entry_bytes, f"a history of {entries:,} entries", advice)
