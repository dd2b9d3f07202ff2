import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import softmax

import jaxlearn as jl


@pytest.mark.parametrize("pass_params", [True, False])
def test_hedge_in_a_chain_is_exponentiated_gradient(pass_params):
    optimizer = optax.chain(optax.clip(0.5), jl.as_optax(jl.Hedge(0.3)))
    first = {"one": jnp.array([0.2, 0.8]), "many": jnp.full((4, 3), 1 / 3)}
    generator = np.random.default_rng(0)
    gradients = {name: generator.normal(size=(10, *own.shape)).astype(np.float32) for name, own in first.items()}

    def step(carry, gradient):
        updates, state = optimizer.update(gradient, carry[1], carry[0] if pass_params else None)
        return (optax.apply_updates(carry[0], updates), state), None

    (last, _), _ = jax.lax.scan(step, (first, optimizer.init(first)), gradients)
    for name, own in first.items():
        exponents = np.log(own) - 0.3 * np.clip(gradients[name], -0.5, 0.5).sum(0)
        np.testing.assert_allclose(last[name], np.apply_along_axis(softmax, -1, exponents), atol=1e-6)


def test_parameters_off_the_simplex_are_named():
    with pytest.raises(ValueError, match=r"params\['w'\] must be at least 0 and sum to 1"):
        jl.as_optax(jl.Hedge(0.1)).init({"w": jnp.ones(3)})
