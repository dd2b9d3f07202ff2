import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlearn as jl


@pytest.mark.parametrize(("first", "best", "unit"), [(1.0, 300.0, 1e-12), (1e-6, 2e-7, 1e9), (0.0, 0.3, 1.0)])
def test_the_default_needs_no_fiddling_at_any_scale(first, best, unit):
    tuned = jl.tune(lambda learner: unit * (learner.rate / best - 1) ** 2, jl.Hedge(first))
    assert tuned.params.rate == pytest.approx(best, rel=2e-3)
    assert tuned.value == tuned.trace.min() and len(tuned.trace) == 201


def test_fields_end_exactly_on_allowed_edges_and_inside_the_others():
    def objective(learners):
        smooth, hedge = learners
        return jnp.log(smooth.temperature) - smooth.recency + hedge.rate + hedge.prior[0] + hedge.prior[1]

    smooth, hedge = jl.tune(objective, (jl.SmoothFictitiousPlay(1.0, 0.5), jl.Hedge(1.0, [1, 1, 1]))).params
    assert (smooth.recency, hedge.rate, hedge.prior.tolist()) == (1, 0, [0, 0, 1])
    assert 0 < smooth.temperature < 1e-6


@pytest.mark.parametrize(
    ("domain", "first", "slope", "end"),
    [("(-inf, 2]", 0.0, -1, 2), ("[1, inf)", 3.0, 1, 1), ("[-1, 1]", 1.0, 1, -1), ("(0, 1]", 0.5, -1, 1)],
)
def test_domains_of_plain_arrays(domain, first, slope, end):
    assert jl.tune(lambda own: slope * own["x"], {"x": first}, domains={"x": domain}).params["x"] == end


def test_only_free_fields_move():
    def total(tree):
        return sum(jnp.sum((leaf - 0.25) ** 2) for leaf in jax.tree.leaves(tree) if leaf.dtype.kind == "f")

    learner = jl.FictitiousPlay(jl.beliefs.LimitedMemory(5, 0.5), jl.responses.Logit(2.0))
    game, tuned = jl.tune(total, (jl.games.stag_hunt(), learner), free=["discard", "payoffs.1"]).params
    assert tuned.beliefs.discard == pytest.approx(0.25, abs=1e-3) and tuned.response.temperature == 2
    np.testing.assert_allclose(game.payoffs[1], 0.25, atol=1e-3)
    assert (game.payoffs[0] == jl.games.stag_hunt().payoffs[0]).all() and game.title == "Stag hunt"
    assert jl.tune(total, jl.Exp3(0.5), steps=5).params.payoff_range.tolist() == [0, 1]


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.chain(optax.clip(1.0), optax.sgd(0.3))])
def test_other_optimizers(optimizer):
    def objective(own):
        return (own[0].rate - 2) ** 2 / 4 + jnp.sum((own[1] + 3) ** 2)

    learner, array = jl.tune(objective, [jl.Hedge(0.5), np.zeros(2)], optimizer=optimizer, steps=60).params
    np.testing.assert_allclose([learner.rate, *array], [2, -3, -3], atol=2e-3)


def test_it_backs_off_from_what_is_not_finite_and_says_so():
    with pytest.warns(RuntimeWarning, match="not finite at"):
        tuned = jl.tune(lambda own: jnp.sqrt(3 - own.rate) - own.rate, jl.Hedge(1.0))
    assert 2.9 < tuned.params.rate <= 3 and not tuned.finite.all() and "not finite" in repr(tuned)
    with pytest.raises(FloatingPointError, match="starting point"):
        jl.tune(lambda own: jnp.log(own.rate - 2), jl.Hedge(1.0))


@pytest.mark.slow
def test_chaos_is_reported():
    def objective(learner):
        return jl.play(jl.Population([[0.0, 0.7], [0.3, 0.0]]), learner, 2000).strategy[0][0]

    with pytest.warns(RuntimeWarning, match="chaotic"):
        tuned = jl.tune(objective, jl.Hedge(30.0), steps=2)
    assert tuned.params.rate == pytest.approx(30.0)


def test_a_random_objective_gets_fresh_keys():
    def objective(learner, key):
        return jnp.mean((learner.rate - 2 - jax.random.normal(key, (100,))) ** 2)

    tuned = jl.tune(objective, jl.Hedge(0.1), key=jax.random.key(0))
    assert tuned.params.rate == pytest.approx(2, abs=0.2) and tuned.trace[-20:].std() > 0.05


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (lambda own: own.rate, {"free": "rat"}, "did you mean rate"),
        (lambda own: own.rate, {"free": "prior"}, "needs a starting value"),
        (lambda own: own.rate * jnp.ones(2), {}, r"one number, got an array of shape \(2,\)"),
        (lambda own: own.rate, {"domains": {"rate": "unit"}}, "rate must be between 0 and 1"),
        (lambda own: own.rate, {"optimizer": optax.adam}, "optax optimizer"),
    ],
)
def test_bad_arguments(objective, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jl.tune(objective, jl.Hedge(2.0), **options)
