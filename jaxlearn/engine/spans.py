"""Cuts a plain call's rounds into short spans, so that it shows progress and can stop."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlearn.core.measure import SETTLE_EVERY
from jaxlearn.engine.program import Program
from jaxlearn.engine.recording import Recording

_FIRST_SPAN_WORK = 1_000_000_000
_SPAN_SECONDS = 0.25
_SPAN_HISTORY_BYTES = 2**22
_UNEVEN_GROWTH = 8


class Span(NamedTuple):
    """From `played` rounds to each of `stops`, which are padded with the end. The first ones are the `entries`."""

    played: np.int32
    stops: np.ndarray
    entries: slice

    @property
    def keep(self) -> int:
        return self.entries.stop - self.entries.start

    @property
    def rounds(self) -> int:
        return int(self.stops[-1] - self.played)


class Spans(NamedTuple):
    """The spans of `rows` runs that are played together. Where they end has no effect on the results.

    Attributes:
        power: Roughly how many CPU cores the device is worth.
        timed: Whether spans grow with the speed measured, which processes that must agree cannot do.
    """

    program: Program
    recording: Recording
    rows: int
    power: int = 1
    timed: bool = True

    @property
    def slots(self) -> int:
        """The length of each span's stops."""
        # Each span gathers its inputs anew, so long streams get long spans and room to record them.
        room = max(self.power * _SPAN_HISTORY_BYTES // self.rows, 2 * self.program.input_bytes) // max(
            self.program.report_bytes, 1
        )
        return min(len(self.recording.stops), max(room, 1)) + 1

    def each(self) -> Iterator[Span]:
        """Yields the spans. The caller must have finished one when it asks for the next."""
        wanted, rounds, slots = self.recording.stops, self.recording.rounds, self.slots
        length = max(self.power * _FIRST_SPAN_WORK // self.rows, 4 * self.program.input_bytes) // self.program.work
        # A step with a loop of its own may take any time, so such spans start from one step and grow with care.
        uneven = self.timed and self.program.traits.loop_bound is not None
        length, grain = (0, 1) if uneven else (length, SETTLE_EVERY)
        played = kept = 0
        while True:
            # A span ends where the measures would settle anyway, so that its length cannot affect rounding.
            end = min(played + (length // grain + 1) * grain, rounds)
            due = (near := wanted[kept : kept + slots])[near <= end][: slots - 1]
            if len(due) and (end < rounds or kept + len(due) < len(wanted)):
                end = int(due[-1])
            stops, began = np.append(due, [end] * (slots - len(due))).astype(np.int32), time.perf_counter()
            yield Span(np.int32(played), stops, slice(kept, kept + len(due)))
            if self.timed:
                fitting = int((end - played) * _SPAN_SECONDS / (time.perf_counter() - began))
                length = min(fitting, _UNEVEN_GROWTH * (end - played)) if uneven else max(length, fitting)
            played, kept = end, kept + len(due)
            if played == rounds and kept == len(wanted):
                return
