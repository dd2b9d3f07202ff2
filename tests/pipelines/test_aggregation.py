import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference

import jaxlearn as jl

GENERATOR = np.random.default_rng(0)
TARGETS = GENERATOR.uniform(0.2, 0.8, size=(20, 30))
FORECASTS = TARGETS[..., None] + GENERATOR.uniform(-0.2, 0.2, size=(20, 30, 3)) * np.array([[[0.2, 0.6, 1]]])


def plain(forecasts, targets, slope, rule=reference.ml_pol):
    seen, played, predictions = np.zeros((0, 3)), np.zeros((0, 3)), []
    for row, target in zip(forecasts, targets, strict=True):
        strategy, awake = rule(seen, played), ~np.isnan(row)
        weights = strategy[awake] if strategy[awake].any() else np.ones(awake.sum())
        predictions.append(np.average(row[awake], weights=weights) if awake.any() else np.nan)
        if not np.isnan(predictions[-1] + target):
            regrets = np.where(awake, slope(predictions[-1], target) * (predictions[-1] - row), 0)
            seen, played = np.vstack([seen, regrets]), np.vstack([played, strategy])
    return predictions


@pytest.mark.parametrize(
    ("options", "slope"),
    [
        ({}, lambda p, y: 2 * (p - y)),
        ({"loss": "absolute"}, lambda p, y: np.sign(p - y)),
        ({"loss": "pinball", "quantile": 0.9}, lambda p, y: 0.1 if p > y else -0.9),
        ({"loss": "log"}, lambda p, y: (p - y) / (p * (1 - p))),
        ({"loss": lambda p, y: jnp.cosh(p - y)}, lambda p, y: np.sinh(p - y)),
    ],
    ids=["square", "absolute", "pinball", "log", "own"],
)
def test_losses_with_missing_forecasts_and_targets(options, slope, float64):
    generator = np.random.default_rng(1)
    forecasts, targets = (np.where(generator.random(x.shape) < 0.3, np.nan, x) for x in (FORECASTS, TARGETS))
    result = jl.aggregate(forecasts, targets, **options)
    for series in (0, 19):
        np.testing.assert_allclose(
            result.predictions[series], plain(forecasts[series], targets[series], slope), rtol=1e-5
        )
    assert not np.asarray(result.weights)[np.isnan(forecasts)].any() and np.isnan(result.predictions).any()


def test_hedge_on_the_log_loss_is_bayes(float64):
    outcomes, chances = np.array([1.0, 1.0, 0.0, 1.0]), np.array([0.2, 0.5, 0.9])
    result = jl.aggregate(np.tile(chances, (4, 1)), outcomes, jl.Hedge(1.0), loss="log", linearize=False)
    evidence = chances**3 * (1 - chances)
    np.testing.assert_allclose(result.next_weights, evidence / evidence.sum(), rtol=1e-5)
    np.testing.assert_allclose(result.losses.sum(), -np.log(evidence.mean()), rtol=1e-5)


@pytest.mark.parametrize("learner", [None, jl.AdaHedge()])
def test_self_tuning_rules_ignore_the_unit_and_the_future(learner):
    weights = jl.aggregate(FORECASTS, TARGETS, learner).weights
    for unit in (2.0**-40, 2.0**40):
        np.testing.assert_allclose(jl.aggregate(unit * FORECASTS, unit * TARGETS, learner).weights, weights, atol=1e-6)
    changed = jl.aggregate(FORECASTS, np.where(np.arange(30) < 10, TARGETS, 0), learner).weights
    assert (changed[:, :11] == weights[:, :11]).all() and (changed[:, 11] != weights[:, 11]).any()


@pytest.mark.slow
def test_resuming_and_a_batch_of_quantiles():
    quantiles = np.array([[0.1], [0.9]])
    whole = jl.aggregate(FORECASTS, TARGETS, jl.FixedShare(5.0, 0.01), quantile=quantiles)
    first = jl.aggregate(FORECASTS[:, :15], TARGETS[:, :15], jl.FixedShare(5.0, 0.01), quantile=quantiles)
    rest = jl.aggregate(FORECASTS[:, 15:], TARGETS[:, 15:], resume=first)
    np.testing.assert_allclose(rest.weights, whole.weights[:, :, 15:], atol=1e-6)
    spread = jl.aggregate(
        np.tile([0.0, 1.0], (2000, 1)), np.random.default_rng(0).random(2000), quantile=quantiles[:, 0]
    )
    np.testing.assert_allclose(spread.predictions[:, 1000:].mean(1), [0.1, 0.9], atol=0.03)


def test_fixed_share_follows_a_change_and_can_be_differentiated(float64):
    forecasts, targets = np.tile([0.0, 1.0], (200, 1)), np.repeat([0.0, 1.0], 100)

    def loss(share):
        return jl.aggregate(forecasts, targets, jl.FixedShare(2.0, share), linearize=False).losses.mean()

    assert loss(0.01) < 0.02 and loss(0.0) > 0.45
    np.testing.assert_allclose(jax.grad(loss)(0.01), (loss(0.010001) - loss(0.009999)) / 2e-6, rtol=1e-5)


def test_pandas_keeps_labels_and_aligns_by_them():
    days = pd.date_range("2024-01-01", periods=30)
    forecasts, targets = pd.DataFrame(FORECASTS[0], days, list("abc")), pd.Series(TARGETS[0], days)
    result = jl.aggregate(forecasts, targets[::-1])
    np.testing.assert_allclose(
        result.predictions, plain(FORECASTS[0], TARGETS[0], lambda p, y: 2 * (p - y)), rtol=1e-12
    )
    assert result.weights.index.equals(days) and result.next_weights.idxmax() == "a" and "3 forecasters" in repr(result)
    later = jl.aggregate(forecasts[15:][list("cab")], targets[15:], resume=jl.aggregate(forecasts[:15], targets[:15]))
    pd.testing.assert_frame_equal(later.weights, result.weights[15:])
    with pytest.raises(ValueError, match=r"2024-01-30 .* has only a forecast"):
        jl.aggregate(forecasts, targets[:-1])
    with pytest.raises(ValueError, match="order of time"):
        jl.aggregate(forecasts[::-1], targets)


def test_the_published_error_on_electricity_load(data):
    result = jl.aggregate(*(pd.read_csv(data / "load" / f"{name}.csv") for name in ("experts", "targets")))
    assert result.losses.mean() ** 0.5 == pytest.approx(1457.48, abs=0.01)
    np.testing.assert_allclose(result.next_weights, [0.577, 0.423, 0], atol=5e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": TARGETS[:, 1:]}, "must have shape"),
        ({"forecasts": FORECASTS + np.inf}, "must be finite"),
        ({"loss": "pinball"}, "needs a quantile"),
        ({"loss": "mse"}, "'square' or"),
        ({"loss": "log", "targets": TARGETS + 1}, "targets from 0 to 1"),
        ({"forecasts": 1e30 * FORECASTS}, "not finite in float32"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, FloatingPointError), match=message):
        jl.aggregate(**{"forecasts": FORECASTS, "targets": TARGETS} | arguments)
