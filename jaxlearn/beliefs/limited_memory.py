"""The (k, p, M) memory: Fudenberg and Levine (2014), section 3.5."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxlearn.beliefs.conversions import recency_from_memory
from jaxlearn.beliefs.process import Beliefs, first_belief
from jaxlearn.beliefs.samplers import binomial, hypergeometric
from jaxlearn.core.draws import as_uniform, pick
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback
from jaxlearn.core.values import float_dtype, is_traced


class LimitedMemory(Beliefs):
    """A memory of `size` observations, some of which each new one replaces at random. It needs a key.

    Each round, `candidates` of the observations are chosen, each of those is discarded with probability
    `discard`, and copies of the new observation take their places. The mean belief is exactly that of
    `Recursive(discard · candidates / size)`, and its error shrinks as `1 / sqrt(size)`.

        >>> memory = jl.beliefs.LimitedMemory(size=4, discard=1.0, candidates=1, prior=[1, 0])
        >>> print(jl.beliefs.track(memory, [1], num_outcomes=2, key=jax.random.key(0)))
        [[0.75 0.25]]

    The state is the count of each outcome, so the cost of a round is bounded at any size. Where the
    outcome is a distribution, as with `sample=False`, one is drawn from it.

    Attributes:
        size: The paper's M.
        discard: The paper's p.
        candidates: The paper's k; all of the memory by default.
        prior: The first counts are `size · prior`, rounded by largest remainder.
    """

    size: Int[Array, "*batch"] = field(domain="count")
    discard: Float[Array, "*batch"] = field(domain="(0, 1]")
    candidates: Int[Array, "*batch"] | None = field(domain="count", default=None)
    prior: Float[Array, "*batch outcomes"] | None = field("outcomes", "weights", default=None)

    def __check_init__(self) -> None:
        if self.candidates is not None and not is_traced((self.size, self.candidates)):
            size, candidates = np.broadcast_arrays(self.size, self.candidates)
            if (excess := candidates > size).any():
                raise ValueError(f"candidates must be at most size, got {candidates[excess][0]} > {size[excess][0]}")

    @property
    def recency(self) -> Float[Array, "*batch"]:
        """The weight that the latest observation gets on average."""
        return recency_from_memory(self.size, self.discard, self.candidates)

    def init(self, outcomes: int, start: Array | None) -> Int[Array, " outcomes"]:
        shares = self.size.astype(float_dtype()) * first_belief(outcomes, start, self.prior)
        counts = jnp.floor(shares).astype(jnp.int32)
        rank = jnp.argsort(jnp.argsort(jnp.floor(shares) - shares, stable=True))
        counts += ((rank < self.size - counts.sum(dtype=jnp.int32)) & (shares > 0)).astype(jnp.int32)
        # From 2**24 up, float32 shares miss the size by more than rounding them can mend.
        return counts.at[jnp.argmax(shares)].add(self.size - counts.sum(dtype=jnp.int32))

    def belief(self, state: Array) -> Float[Array, " outcomes"]:
        counts = state.astype(float_dtype())
        return counts / jnp.sum(counts)

    def update(self, state: Array, feedback: Feedback) -> Int[Array, " outcomes"]:
        key, index = feedback.key, jnp.arange(len(state), dtype=jnp.int32)
        if len(state) == 1:
            return state
        # A key's own bits are as random as any made from it.
        seen = pick(feedback.outcome, as_uniform(jax.random.key_data(key)[0]))
        # Replacing an observation by its like changes nothing, so only the other outcomes need draws.
        others = jnp.where(index[:-1] < seen, state[:-1], state[1:])
        exposed = others if self.candidates is None else self._choose(key, others, self.candidates)
        lost = binomial(key, exposed, self.discard)
        change = -jnp.where(index < seen, jnp.pad(lost, (0, 1)), jnp.pad(lost, (1, 0)))
        return state + jnp.where(index == seen, lost.sum(dtype=jnp.int32), change)

    def _choose(self, key: PRNGKeyArray, counts: Array, candidates: Array) -> Array:
        """Returns how many observations of each kind in `counts` are among the candidates."""

        def draw(left: tuple[Array, Array], kind: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            (pool, wanted), (index, count) = left, kind
            taken = hypergeometric(jax.random.fold_in(key, index), pool, count, wanted)
            return (pool - count, wanted - taken), taken

        return jax.lax.scan(draw, (self.size, candidates), (jnp.arange(len(counts), dtype=jnp.uint32), counts))[1]
