"""The bounds of Sorin (2009). They are on average regret, for payoffs in [0, 1] and against any opponent."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.core.broadcasting import broadcasting
from jaxlearn.core.values import as_array

# A run has fewer than 2**31 rounds, and so reaches no later phase of `Restarting`.
_LAST_PHASE = 10


@broadcasting
def hedge_regret(rounds: Any, actions: Any, rate: Any) -> Array:
    """`log K / (rate · n) + rate / 8`, for `Hedge(rate)`. At the rate `1 / √n` it is Lemma 4.1, with `M = log K + 1/8`.

    >>> round(float(jl.bounds.hedge_regret(rounds=100, actions=1, rate=0.8)), 4)
    0.1
    """
    rate = _positive(rate, "rate")
    return jnp.log(_count(actions, "actions")) / (rate * _count(rounds, "rounds")) + rate / 8


@broadcasting
def star_regret(rounds: Any, actions: Any, alpha: Any) -> Array:
    """`log K / (α n) + α / 2`, for `Hedge.star(alpha)`. At `α = 1 / √n` it is Proposition 2.1."""
    alpha = _positive(alpha, "alpha")
    return jnp.log(_count(actions, "actions")) / (alpha * _count(rounds, "rounds")) + alpha / 2


@broadcasting
def anytime_regret(rounds: Any, actions: Any) -> Array:
    """`sqrt(log K / n)`, for `Hedge.anytime` after every round."""
    return jnp.sqrt(jnp.log(_count(actions, "actions")) / _count(rounds, "rounds"))


@broadcasting
def restart_regret(rounds: Any, actions: Any) -> Array:
    """Theorem 2.1, for `Restarting.exponential_weights()`: at most `2.17 (log K + 1/2) n ** (-1/3)`."""
    rounds = as_array(rounds, "rounds", "count")
    total = jnp.zeros(rounds.shape)
    for phase in range(_LAST_PHASE + 1):
        # Each block that has begun adds the square root of its length.
        begun = -(-jnp.maximum(rounds - 4 * (8**phase - 1) // 7, 0) // 4**phase)
        total += 2**phase * jnp.minimum(begun, 4 * 2**phase).astype(float)
    return (jnp.log(_count(actions, "actions")) + 0.5) * total / rounds.astype(float)


@broadcasting
def sampling_margin(rounds: Any, risk: Any, comparisons: Any = 1) -> Array:
    """What realized regret can add to a bound on regret, except with probability `risk`.

    It is `sqrt(log(comparisons / risk) / 2n)`, with one comparison for external regret and `K (K - 1)` for internal.
    """
    odds = _count(comparisons, "comparisons") / as_array(risk, "risk", "(0, 1]")
    return jnp.sqrt(jnp.log(odds) / (2 * _count(rounds, "rounds")))


@broadcasting
def flow_regret(duration: Any, actions: Any, rate: Any = 1.0) -> Array:
    """Theorem 3.1: `log K / (rate · T)`, for `Hedge(rate)` in `flow`. It is sharp, and holds for any payoffs."""
    return jnp.log(_count(actions, "actions")) / (_positive(rate, "rate") * _positive(duration, "duration"))


@broadcasting
def polynomial_flow_regret(duration: Any, actions: Any, offset: Any, power: Any = 2.0) -> Array:
    """Proposition 3.1: `offset · (K ** (1 / power) - 1) / T`, for a polynomial or Blackwell potential in `flow`."""
    roots = _count(actions, "actions") ** (1 / as_array(power, "power", "(1, inf)"))
    return _positive(offset, "offset") * (roots - 1) / _positive(duration, "duration")


@broadcasting
def regret_matching_regret(rounds: Any, actions: Any, power: Any = 2.0) -> Array:
    """`sqrt((power - 1) / n) · (K - 1) ** (1 / power)`, for `RegretMatching`, or a `Polynomial(power)` potential."""
    power = as_array(power, "power", "[2, inf)")
    return jnp.sqrt((power - 1) / _count(rounds, "rounds")) * (_count(actions, "actions") - 1) ** (1 / power)


@broadcasting
def smooth_fictitious_play_regret(rounds: Any, actions: Any, temperature: Any) -> Array:
    """For `SmoothFictitiousPlay(temperature)`. It tends to `temperature · log K`, not to 0."""
    n = _count(rounds, "rounds")
    actions = _count(actions, "actions")
    temperature = _positive(temperature, "temperature")
    harmonic = jnp.where(n > 1, jax.lax.digamma(n) + jnp.euler_gamma, 0)
    return (temperature * (n - 1) * jnp.log(actions) + 1 - 1 / actions + harmonic / (8 * temperature)) / n


@broadcasting
def sandwich(discrete_payoff: Any, step: Any, sharp: bool = False) -> tuple[Array, Array]:
    """Proposition 4.1: bounds on CTEW's mean payoff, from that of EW(step), where `step` is `T / n`.

    The paper's are `payoff · exp(±step)`. The sharp ones are `payoff` and the lesser of `payoff + step / 8` and
    `payoff · expm1(step) / step`.
    """
    payoff, step = as_array(discrete_payoff, "discrete_payoff", "nonnegative"), _positive(step, "step")
    if sharp:
        return payoff + 0 * step, jnp.minimum(payoff + step / 8, payoff * jnp.expm1(step) / step)
    return payoff * jnp.exp(-step), payoff * jnp.exp(step)


@broadcasting
def bandit_flow_shortfall(duration: Any, actions: Any, exploration: Any) -> Array:
    """Proposition 5.1: `(1 - γ) log K / T`, for `Exp3(exploration, rate=1, unbiased=False)` in `flow`.

    On every path, the mean realized payoff falls short of `1 - γ` times the best mean estimate by at most this.
    """
    return (1 - as_array(exploration, "exploration", "unit")) * flow_regret(duration, actions)


@broadcasting
def bandit_regret(rounds: Any, actions: Any, exploration: Any, rate: Any = None) -> Array:
    """Bounds the expected regret of `Exp3(exploration, rate)` against each fixed action.

    It is `γ + (e - 2) · rate · K + log K / (rate · n)` if `rate ≤ γ / K`. Otherwise it is the paper's
    `γ + rate · K / γ + log K / (rate · n)`, which under Proposition 5.2's tuning is `(1 + K + log K) n ** (-1/3)`.
    """
    n, actions, exploration, rate = _bandit(rounds, actions, exploration, rate)
    load = rate * actions / exploration
    return (
        exploration + jnp.where(load <= 1.000001, (math.e - 2) * rate * actions, load) + jnp.log(actions) / (rate * n)
    )


@broadcasting
def bandit_estimated_regret(rounds: Any, actions: Any, exploration: Any, rate: Any = None) -> Array:
    """Proposition 5.2: on every path, bounds Exp3's best mean estimate minus its mean realized payoff.

    Where `rate > γ / K`, or the formula is no better, it is the trivial `K / γ`.
    """
    n, actions, exploration, rate = _bandit(rounds, actions, exploration, rate)
    loss = exploration + (math.e - 2) * rate * actions
    bound = (loss + (1 - exploration) * jnp.log(actions) / (rate * n)) / (1 - loss)
    holds = (rate * actions <= 1.000001 * exploration) & (loss < 1)
    return jnp.minimum(jnp.where(holds, bound, jnp.inf), actions / exploration)


def invariant_measure_lipschitz(actions: Any) -> Array:
    """Lemma 5.1: `(K - 1) / 2`, the sharp Lipschitz constant of ψ in the maximum norm."""
    return (_count(actions, "actions") - 1) / 2


@broadcasting
def internal_flow_regret(duration: Any, actions: Any, rate: Any = 1.0) -> Array:
    """Proposition 5.3: `log(K (K - 1)) / (rate · T)`, on the internal regret of `InternalHedge(rate)` in `flow`."""
    return flow_regret(duration, _pairs(actions), rate)


@broadcasting
def internal_regret(rounds: Any, actions: Any, rate: Any = None) -> Array:
    """`log(K (K - 1)) / (rate · n) + rate / 8`, on the internal regret of `InternalHedge(rate)`.

    `rate` defaults to the best, `sqrt(8 log(K (K - 1)) / n)`, at which this is below `sqrt(log K / n)`.
    """
    pairs = _pairs(actions)
    return hedge_regret(
        rounds, pairs, jnp.sqrt(8 * jnp.log(pairs) / _count(rounds, "rounds")) if rate is None else rate
    )


@broadcasting
def internal_regret_in_paper(rounds: Any, actions: Any) -> Array:
    """Proposition 5.4: `4 L log(K (K - 1)) / log n + log n / √n`, for the rate `log(n) / (4 L n)`.

    `L` is `invariant_measure_lipschitz(actions)`.
    """
    n, scale = as_array(rounds, "rounds", "[2, inf)"), 4 * invariant_measure_lipschitz(actions)
    return scale * jnp.log(_pairs(actions)) / jnp.log(n) + jnp.log(n) / jnp.sqrt(n)


def _bandit(rounds: Any, actions: Any, exploration: Any, rate: Any) -> tuple[Array, Array, Array, Array]:
    actions, exploration = _count(actions, "actions"), as_array(exploration, "exploration", "(0, 1]")
    return (
        _count(rounds, "rounds"),
        actions,
        exploration,
        exploration / actions if rate is None else _positive(rate, "rate"),
    )


def _pairs(actions: Any) -> Array:
    actions = as_array(actions, "actions", "[2, inf)")
    return actions * (actions - 1)


def _count(value: Any, name: str) -> Array:
    return as_array(value, name, "count").astype(float)


def _positive(value: Any, name: str) -> Array:
    return as_array(value, name, "positive")
