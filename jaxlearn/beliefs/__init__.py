"""Ways to track outcomes, for `jl.FictitiousPlay` and `jl.StickyPlay`."""

from jaxlearn.beliefs.conversions import (
    discard_from_recency,
    growth_from_recency,
    recency_from_growth,
    recency_from_memory,
    recency_from_retention,
    retention_from_recency,
)
from jaxlearn.beliefs.discounting import BaseRateNeglect, Empirical, Recursive, WeightedSample
from jaxlearn.beliefs.limited_memory import LimitedMemory
from jaxlearn.beliefs.process import Beliefs
from jaxlearn.beliefs.tracking import track
from jaxlearn.beliefs.window import Window

__all__ = [
    "BaseRateNeglect",
    "Beliefs",
    "Empirical",
    "LimitedMemory",
    "Recursive",
    "WeightedSample",
    "Window",
    "discard_from_recency",
    "growth_from_recency",
    "recency_from_growth",
    "recency_from_memory",
    "recency_from_retention",
    "retention_from_recency",
    "track",
]
