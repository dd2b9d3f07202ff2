"""Continuous-time exponential weights beside its discretization: Sorin (2009), section 4."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.bounds.exponential_weights import sandwich
from jaxlearn.core.broadcasting import broadcasting
from jaxlearn.core.values import as_array, require
from jaxlearn.environments.stream import Stream
from jaxlearn.learners.hedge import Hedge
from jaxlearn.verbs.flow import flow
from jaxlearn.verbs.play import play
from jaxlearn.verbs.run import Run


class Ending(NamedTuple):
    """The last strategy, the mean payoff and the average regret of one method."""

    strategy: Float[Array, "*batch actions"]
    payoff: Float[Array, "*batch"]
    regret: Float[Array, "*batch"]


class Comparison(NamedTuple):
    """Three ways to run exponential weights on a stream of `n` rows over a time `T`.

    Attributes:
        ode: CTEW on the step process, by the ODE solver.
        exact: The same in closed form.
        discrete: EW(T / n), which is `Hedge(T / n)`.
        lower: Proposition 4.1's lower bound on CTEW's payoff, `discrete.payoff · exp(-T / n)`.
        upper: Its upper bound, `discrete.payoff · exp(T / n)`.
        gap: `exact.payoff - discrete.payoff`, which is from 0 to `T / 8n`.
        ok: Whether both runs were sound. Only a traced call can return `False`.
    """

    ode: Ending
    exact: Ending
    discrete: Ending
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    gap: Float[Array, "*batch"]
    ok: Array


def compare_discretization(stream: Stream, duration: Any, **options: Any) -> Comparison:
    """Runs CTEW by the ODE solver and in closed form, and EW(T / n), on a stream of payoffs in [0, 1].

        >>> both = jl.compare_discretization(jl.Stream([[1, 0], [0, 1], [1, 0]]), duration=1.5)
        >>> bool(both.lower <= both.discrete.payoff <= both.exact.payoff <= both.upper)
        True

    Args:
        stream: The rows, which share the duration evenly. It may be a batch.
        duration: The paper's T.
        **options: `rtol`, `atol`, `solver`, `step` and `max_steps`, for `flow`.
    """
    require(stream, Stream, "stream", "a jl.Stream")
    if unknown := options.keys() - {"rtol", "atol", "solver", "step", "max_steps"}:
        raise TypeError(f"compare_discretization takes only the solver's options, got {', '.join(sorted(unknown))}")
    as_array(stream.payoffs_of(0), "the sandwich's payoffs", "unit")
    step = as_array(duration, "duration", "positive") / stream.horizon
    solved, discrete = flow(stream, Hedge(1.0), duration, **options), play(stream, Hedge(step))  # pyright: ignore[reportArgumentType]
    exact = _closed_form(_mean_payoffs(stream), step * stream.horizon)
    lower, upper = sandwich(discrete.payoff[0], step)
    gap = discrete.regret[0] - exact.regret
    return Comparison(_ending(solved), exact, _ending(discrete), lower, upper, gap, solved.ok & discrete.ok)


def _ending(run: Run) -> Ending:
    return Ending(run.strategy[0], run.payoff[0], run.regret[0])


@broadcasting
def _mean_payoffs(stream: Stream) -> Float[Array, "*batch actions"]:
    if stream.outcomes is None:
        return stream.payoffs_of(0).mean(-2)
    utility = stream.payoffs_of(0)
    shares = jax.nn.one_hot(stream.outcomes, utility.shape[-1], dtype=utility.dtype).mean(-2)
    return jnp.sum(utility * shares[..., None, :], -1)


def _closed_form(means: Array, duration: Array) -> Ending:
    """Theorem 3.1's identity: CTEW earns `log mean exp(S)` in all, for the integrals `S` of the payoffs."""
    best = means.max(-1)
    behind = duration * (means - best[..., None])
    # `expm1` and `log1p` keep a short duration accurate.
    regret = -jnp.log1p(jnp.expm1(behind).mean(-1)) / duration
    return Ending(jax.nn.softmax(behind), best - regret, regret)
