"""For formulas whose arguments broadcast."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

T = TypeVar("T")
P = ParamSpec("P")


def broadcasting(formula: Callable[P, T]) -> Callable[P, T]:
    """Lets arguments of different ranks broadcast, even if the caller has told JAX to forbid it."""

    @functools.wraps(formula)
    def allowing(*arguments: P.args, **options: P.kwargs) -> T:
        with jax.numpy_rank_promotion("allow"):
            return formula(*arguments, **options)

    return allowing
