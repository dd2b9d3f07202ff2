"""The four ways to say how fast beliefs forget: recency μ, growth λ, retention ν, and a memory's `pk / M`.

They are plain arithmetic, so they take numbers or arrays and keep their precision.
"""

from typing import Any


def growth_from_recency(recency: Any) -> Any:
    """λ = 1 / (1 − μ)."""
    return 1 / (1 - recency)


def recency_from_growth(growth: Any) -> Any:
    """μ = 1 − 1 / λ."""
    return (growth - 1) / growth


def retention_from_recency(recency: Any) -> Any:
    """ν = 1 − μ."""
    return 1 - recency


def recency_from_retention(retention: Any) -> Any:
    """μ = 1 − ν."""
    return 1 - retention


def recency_from_memory(size: Any, discard: Any, candidates: Any = None) -> Any:
    """μ = pk / M, the chance that a given observation is discarded in a round."""
    return discard if candidates is None else discard * (candidates / size)


def discard_from_recency(recency: Any, size: Any, candidates: Any = None) -> Any:
    """p = μM / k."""
    return recency if candidates is None else recency * (size / candidates)
