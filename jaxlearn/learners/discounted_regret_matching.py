"""Regret matching that lets early rounds fade."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback
from jaxlearn.learners.regret_matching import MatchingRegrets, RegretMatchingState


class DiscountedRegretMatching(MatchingRegrets):
    """Regret matching in which, after round `t`, each summed regret is multiplied by `t ** x / (t ** x + 1)`.

    The exponent `x` is `positive` for regrets above 0 and `negative` for the others. With the defaults, alternating
    updates and `jl.measures.WeightedAverage(2)` it is DCFR on a matrix game, and with both at 1 it is linear CFR.

        >>> run = jl.play(jl.Stream([[4.0, 0.0], [0.0, 4.0]]), jl.DiscountedRegretMatching())
        >>> print(run.strategy[0].round(2))
        [0.25 0.75]

    Brown and Sandholm (2019), "Solving imperfect-information games via discounted regret minimization".
    """

    positive: Float[Array, "*batch"] = field(domain="real", default=1.5)
    negative: Float[Array, "*batch"] = field(domain="real", default=0.0)

    def update(self, state: RegretMatchingState, feedback: Feedback) -> RegretMatchingState:
        regrets = state.regrets.add(feedback.regrets)
        log_round = jnp.log(feedback.round.astype(regrets.value.dtype))
        lost = jnp.where(regrets.value > 0, *(jax.nn.sigmoid(-x * log_round) for x in (self.positive, self.negative)))
        return state._replace(regrets=regrets.add(-lost * regrets.value))
