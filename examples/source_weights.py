"""Hedge learns how much weight each data source gets, inside a jitted optax training step.

The model descends on the weighted loss while the weights climb it, so training looks after the source that fares worst.
"""

import jax
import jax.numpy as jnp
import optax

import jaxlearn as jl

# Three sources agree on the truth, and a fourth does not.
TRUTHS = jnp.array([[1.0, 0.0], [1.0, 0.1], [0.9, 0.0], [-1.0, 1.0]])


def losses(model, key):
    """The mean squared error on a fresh batch from each source."""
    inputs = jax.random.normal(key, (len(TRUTHS), 256, 2))
    return jnp.mean((inputs @ model - jnp.einsum("snd,sd->sn", inputs, TRUTHS)) ** 2, axis=1)


def train(rate):
    weigher = optax.chain(optax.scale(-1), optax.clip(5.0), jl.as_optax(jl.Hedge(rate)))
    optimizer = optax.partition(
        {"model": optax.sgd(0.05), "weights": weigher}, {"model": "model", "weights": "weights"}
    )

    @jax.jit
    def step(params, state, key):
        gradients = jax.grad(lambda own: own["weights"] @ losses(own["model"], key))(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params = {"model": jnp.zeros(2), "weights": jnp.full(len(TRUTHS), 1 / len(TRUTHS))}
    state = optimizer.init(params)
    for key in jax.random.split(jax.random.key(0), 1000):
        params, state = step(params, state, key)
    return params


def main():
    results = []
    for name, rate in {"even weights": 0.0, "Hedge's weights": 0.02}.items():
        params = train(rate)
        results.append(losses(params["model"], jax.random.key(1)))
        with jnp.printoptions(precision=2, suppress=True):
            print(f"{name:16} {params['weights']}: loss by source {results[-1]}")
    return results


if __name__ == "__main__":
    main()
