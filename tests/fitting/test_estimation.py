"""`fit` against logistic regression, plain loops, SciPy and published estimates."""

import pickle

import jax
import numpy as np
import pytest
import reference
from reference import Cautious
from scipy import optimize, stats

import jaxlearn as jl

KEY = jax.random.key(0)
FOUR = ("decay", "experience_decay", "imagination", "sensitivity")


def design(subjects, rounds, actions=2, unit=1.0):
    payoffs = np.random.default_rng(0).uniform(size=(subjects, rounds, actions))
    return jl.Choices(np.zeros((subjects, rounds)), unit * payoffs)


@pytest.fixture(scope="module")
def hedged():
    return jl.simulate_choices(jl.Hedge(0.8), design(30, 20), KEY)


def logistic(choices, subjects=slice(None), clusters=None):
    """Hedge on two actions is a logistic regression on the lead so far."""
    gaps = choices.payoffs[subjects, :, 1] - choices.payoffs[subjects, :, 0]
    x, y = np.cumsum(gaps, 1) - gaps, choices.actions[subjects]
    rate = optimize.brentq(lambda rate: np.sum(x * (y - 1 / (1 + np.exp(-rate * x)))), -20, 20, xtol=1e-12)
    p = 1 / (1 + np.exp(-rate * x))
    information, scores = np.sum(x**2 * p * (1 - p)), np.sum(x * (y - p), 1)
    scores = scores if clusters is None else np.bincount(clusters, scores)
    robust = np.sqrt(np.sum(scores**2) * len(scores) / max(len(scores) - 1, 1)) / information
    return rate, np.log(np.where(y, p, 1 - p)).sum(), robust, information**-0.5


def plain_log_likelihood(rule, choices):
    total = 0.0
    for actions, payoffs, mask, restart in zip(
        choices.actions, choices.payoffs, choices.mask, choices.restart, strict=True
    ):
        kept = []
        for t in range(len(actions)):
            kept = [] if restart[t] else kept
            if mask[t]:
                total += np.log(rule(payoffs[kept], np.eye(payoffs.shape[1])[actions[kept]])[actions[t]])
                kept.append(t)
    return total


def test_pooled_estimates_errors_and_criteria(hedged):
    fit, (rate, height, error, _) = jl.fit(jl.Hedge(0.1), hedged), logistic(hedged)
    np.testing.assert_allclose(
        [fit.learner.rate, fit.log_likelihood, fit.standard_errors["rate"]], [rate, height, error], rtol=1e-5
    )
    np.testing.assert_allclose([fit.aic, fit.bic], [2 - 2 * height, np.log(600) - 2 * height])
    low, high = fit.intervals(0.9)["rate"]
    assert high - low == pytest.approx(2 * stats.t.ppf(0.95, 29) * error, rel=0.02) and low < rate < high
    assert fit.converged and fit.identified["rate"] and not fit.on_edge["rate"] and fit.learner.rate.dtype == np.float32
    assert f"{rate:.4f}" in repr(fit) and "30 clusters" in repr(fit) and not jax.config.jax_enable_x64
    chosen = np.take_along_axis(fit.predict(), hedged.actions[..., None], -1)
    assert np.log(chosen).sum() == pytest.approx(height, rel=1e-5)


def test_clusters_groups_and_subjects(hedged):
    sessions = np.arange(30) % 5
    clustered = jl.fit(jl.Hedge(0.1), jl.Choices(hedged.actions, hedged.payoffs, cluster=sessions))
    assert clustered.standard_errors["rate"] == pytest.approx(logistic(hedged, clusters=sessions)[2], rel=1e-5)

    grouped = jl.fit(jl.Hedge(0.1), hedged, by=np.where(sessions, "b", "a"))
    np.testing.assert_allclose(
        grouped.learner.rate, [logistic(hedged, (sessions > 0) == b)[0] for b in (0, 1)], rtol=1e-5
    )
    assert list(grouped.groups) == ["a", "b"] and grouped.to_pandas().loc[("b", "rate"), "converged"]

    each, expected = jl.fit(jl.Hedge(0.1), hedged, by="subject"), np.array([logistic(hedged, [i]) for i in range(30)])
    inside = expected[:, 0] > 0
    np.testing.assert_allclose(each.estimates["rate"], np.maximum(expected[:, 0], 0), rtol=1e-4)
    np.testing.assert_allclose(each.standard_errors["rate"], np.where(inside, expected[:, 3], np.nan), rtol=1e-4)
    assert (each.on_edge["rate"] == ~inside).all() and each.score(hedged) == pytest.approx(each.log_likelihood.sum())
    assert "median" in repr(each)


@pytest.mark.parametrize(("unit", "first"), [(1e-9, 1.0), (1e8, 1.0), (1.0, 0.0), (1.0, 1e6)])
def test_any_unit_and_any_first_rate(hedged, unit, first):
    fit = jl.fit(jl.Hedge(first), jl.Choices(hedged.actions, unit * hedged.payoffs))
    assert fit.estimates["rate"] * unit == pytest.approx(logistic(hedged)[0], rel=1e-5)


def test_an_estimate_on_the_edge_has_a_likelihood_ratio_interval(hedged):
    contrary = jl.Choices(1 - hedged.actions, hedged.payoffs)
    fit = jl.fit(jl.Hedge(1.0), contrary)
    assert fit.learner.rate == 0 and fit.on_edge["rate"] and np.isnan(fit.standard_errors["rate"])
    low, high = fit.intervals()["rate"]
    drop = fit.log_likelihood - plain_log_likelihood(reference.hedge(high), contrary)
    assert low == 0 and 2 * drop == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-3)


def test_held_out_subjects_and_rounds(hedged):
    folded, expected = jl.fit(jl.Hedge(0.1), hedged, folds=30), 0.0
    for subject in range(30):
        rate = logistic(hedged, np.arange(30) != subject)[0]
        expected += plain_log_likelihood(reference.hedge(rate), hedged.select([subject]))
    assert folded.held_out == pytest.approx(expected, rel=1e-7)

    early, late = hedged.split(12)
    fit = jl.fit(jl.Hedge(0.1), early)
    whole = plain_log_likelihood(reference.hedge(fit.estimates["rate"]), hedged)
    assert fit.score(late) == pytest.approx(whole - fit.log_likelihood, rel=1e-7) and len(late) == 240

    each = jl.fit(jl.Hedge(0.1), early, by="subject")
    table = jl.compare_fits({"each": each, "pooled": fit}, test=late)
    assert list(table.index) == ["pooled", "each"] and table["parameters"].tolist() == [1, 30]
    assert table.loc["pooled", "held_out"] == fit.score(late) and table.loc["each", "aic"] == pytest.approx(
        each.aic.sum()
    )
    with pytest.raises(ValueError, match="other choices"):
        jl.compare_fits({"all": folded, "early": fit})


def test_masks_restarts_and_unequal_lengths(float64):
    generator, lengths = np.random.default_rng(1), [9, 0, 4, 12]
    payoffs = [generator.normal(size=(length, 3)) for length in lengths]
    actions, mask, restart = ([generator.integers(n, size=length) for length in lengths] for n in (3, 4, 4))
    mask, restart = [own > 0 for own in mask], [own == 0 for own in restart]
    for own, kept in zip(payoffs, mask, strict=True):
        own[~kept] = np.nan
    choices = jl.Choices(actions, payoffs, mask, restart=restart)
    for learner, rule in [
        (jl.ExperienceWeighted(0.9, 0.6, 0.3, 2.0, 0.5), reference.experience_weighted(0.9, 0.6, 0.3, 2.0, 0.5)),
        (jl.SmoothFictitiousPlay(0.5), reference.smooth_fictitious_play(0.5)),
    ]:
        assert jl.log_likelihood(learner, choices).sum() == pytest.approx(
            plain_log_likelihood(rule, choices), rel=1e-12
        )


def test_a_probability_that_would_underflow():
    choices = jl.Choices([0, 1], [[1000.0, 0.0], [0.0, 0.0]])
    learners = [jl.Hedge(1.0), jl.SmoothFictitiousPlay(1.0), jl.ExperienceWeighted.reinforcement(1.0, 1.0)]
    np.testing.assert_allclose([jl.log_likelihood(own, choices)[0] for own in learners], -1000 - np.log(2))


def test_the_special_cases_of_experience_weighted_attraction(float64):
    utility, outcomes = np.array([[1.0, -1.0], [0.0, 0.5]]), [0, 1, 1, 0, 1]
    choices = jl.Choices([0, 1, 0, 0, 1], utility=utility, outcomes=outcomes)
    # At its limit 1 / (1 - φ) the experience stays put, which gives constant recency.
    weighted = jl.ExperienceWeighted.weighted_fictitious_play(0.8, 2.0, initial_experience=5.0)
    believer = jl.FictitiousPlay(jl.beliefs.Recursive(0.2, prior=[0.6, 0.4]), jl.responses.Logit(0.5))
    np.testing.assert_allclose(jl.predict_choices(weighted, choices), jl.predict_choices(believer, choices), rtol=1e-12)
    last = jl.predict_choices(jl.ExperienceWeighted.reinforcement(0.5, 1.0), choices)[0, -1]
    np.testing.assert_allclose(last, reference.softmax(np.array([1 / 8 - 1 / 2 + 1, 0.5 / 4])), rtol=1e-12)


def test_a_users_rule_and_a_tremble_match_scipy(hedged):
    choices = jl.simulate_choices(Cautious(3.0), hedged, KEY, tremble=0.2)
    weights = np.tril(0.99 ** np.subtract.outer(np.arange(20), np.arange(20) + 1.0), -1)
    leads = (choices.payoffs[..., 1] - choices.payoffs[..., 0]) @ weights.T * (2 * choices.actions - 1)
    found = optimize.minimize(
        lambda x: -np.log((1 - x[1]) / (1 + np.exp(-x[0] * leads)) + x[1] / 2).sum(),
        [1, 0.1],
        method="Nelder-Mead",
        bounds=[(0, 20), (0.01, 1)],
        tol=1e-9,
    )
    fit = jl.fit(Cautious(1.0), choices, ("rate", "tremble"))
    np.testing.assert_allclose([fit.learner.rate, fit.tremble, -fit.log_likelihood], [*found.x, found.fun], rtol=1e-4)


@pytest.mark.slow
def test_a_rule_with_zero_probabilities_needs_a_tremble():
    choices = jl.Choices([[0, 0, 0, 0, 1]], utility=np.eye(2), outcomes=[[0] * 5])
    with pytest.raises(ValueError, match=r"no chance to choice number 5 of subject 0.*tremble"):
        jl.fit(jl.FictitiousPlay(jl.beliefs.Recursive(0.5)), choices)
    assert jl.fit(jl.FictitiousPlay(), choices, "tremble").tremble == pytest.approx(2 / 5, rel=1e-5)


def test_it_says_what_is_not_identified_or_has_not_converged(hedged):
    class Redundant(Cautious):
        scale: jax.Array = jl.field(domain="positive")

        def strategy(self, state):
            return super().strategy(self.scale * state)

    with pytest.warns(RuntimeWarning, match="do not identify rate, scale"):
        fit = jl.fit(Redundant(1.0, 1.0), hedged)
    assert fit.standard_errors["rate"] == np.inf and fit.intervals()["scale"] == (0, np.inf) and fit.converged
    with pytest.warns(RuntimeWarning, match="has not converged"):
        assert not jl.fit(jl.Hedge(0.1), hedged, iterations=1, starts=1).converged
    obedient = np.cumsum(hedged.payoffs, 1) - hedged.payoffs
    with pytest.warns(RuntimeWarning, match="do not identify rate"):
        jl.fit(jl.Hedge(1.0), jl.Choices(obedient.argmax(-1), hedged.payoffs))


def test_a_prior_is_the_frequency_of_first_choices():
    actions = np.repeat([1, 2, 3], [10, 30, 60])[:, None]
    fit = jl.fit(jl.Hedge(1.0), jl.Choices(actions, np.zeros((100, 1, 4))), "prior")
    shares = np.array([0, 0.1, 0.3, 0.6])
    np.testing.assert_allclose(fit.learner.prior, shares, atol=1e-5)
    np.testing.assert_allclose(fit.standard_errors["prior"][1:], np.sqrt(shares * (1 - shares) / 99)[1:], rtol=1e-3)
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    assert fit.parameters == 3 and fit.on_edge["prior"].tolist() == [True, False, False, False]


@pytest.mark.slow
def test_recency_is_recovered_from_a_run():
    def believer(recency, temperature):
        return jl.FictitiousPlay(jl.beliefs.Recursive(recency), jl.responses.Logit(temperature))

    games, measures = reference.random_game((3, 3), 100), {"action": jl.measures.Action()}
    run = jl.play(games, believer(0.2, 0.1), 60, key=KEY, record=1, measures=measures)
    choices = jl.Choices.from_run(run, games)
    predicted = jl.predict_choices(believer(0.2, 0.1), choices)
    np.testing.assert_allclose(predicted[1::2, 1:], run.history.strategy[1][:, :-1], atol=1e-5)
    fit = jl.fit(believer(0.5, 1.0), choices)
    assert abs(fit.learner.beliefs.recency - 0.2) < 3 * fit.standard_errors["beliefs.recency"] < 0.05
    assert fit.clusters == 100


@pytest.mark.slow
def test_intervals_cover_95_percent_of_the_time():
    truth = jl.ExperienceWeighted(0.8, None, 0.5, 6.0)
    table = jl.recover(
        truth, design(40, 40, 3), ("decay", "imagination", "sensitivity"), key=KEY, repeats=1000, starts=1
    )
    # Three standard errors of a share of 1,000 are 0.021.
    np.testing.assert_allclose(table["coverage"], 0.95, atol=0.021)
    np.testing.assert_allclose(table["standard_error"], table["sd"], rtol=0.1)
    assert (abs(table["mean"] - table["truth"]) < 0.2 * table["sd"]).all()


@pytest.mark.slow
def test_initial_attractions_can_be_fitted():
    truth = jl.ExperienceWeighted(0.9, None, 1.0, 2.0, 5.0, [0.0, 0.5, -0.5])
    choices = jl.simulate_choices(truth, design(500, 10, 3), KEY)
    fit = jl.fit(jl.ExperienceWeighted(0.9, None, 1.0, 2.0, 5.0), choices, "initial_attractions")
    np.testing.assert_allclose(fit.learner.initial_attractions, [0, 0.5, -0.5], atol=0.1)
    assert fit.parameters == 2


def test_the_published_estimates_for_rock_paper_scissors_dumb(data):
    tables = {
        0: [[90, 0, 120, 20], [120, 90, 0, 20], [0, 120, 90, 20], [90, 90, 90, 0]],
        1: [[60, 0, 150, 20], [150, 60, 0, 20], [0, 150, 60, 20], [90, 90, 90, 0]],
    }
    games = {label: jl.Game.symmetric(0.035 * np.array(own)) for label, own in tables.items()}
    columns = {
        "session": "session",
        "round": "period",
        "action": "direction",
        "group": "group",
        "treatment": "stableID",
    }
    choices = jl.Choices.from_table(data / "rpsd" / "TASP-12Sess.csv", game=games, **columns)
    fit = jl.fit(jl.ExperienceWeighted(0.5, 0.5, 0.5, 1.0, 0.0), choices, FOUR)
    assert (len(choices), len(choices.subjects), round(fit.log_likelihood, 2)) == (11_400, 144, -12435.06)
    assert [round(fit.estimates[name], 4) for name in FOUR] == [0.9087, 0.5828, 0, 0.3630]


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (jl.Hedge([1.0, 2.0]), {}, "takes one learner"),
        (jl.RegretMatching(), {}, "nothing is free"),
        (jl.Hedge(1.0), {"free": "temperature"}, "The fields are: rate"),
        (jl.Hedge(1.0), {"by": "age"}, "constant for each subject"),
        (jl.Hedge(1.0), {"by": "subject", "folds": 2}, "use choices.split"),
        (jl.FictitiousPlay(jl.beliefs.Recursive(0.5)), {}, "need utility= and outcomes="),
        (reference.Jittery(1.0), {}, "random draws of its own"),
    ],
)
def test_bad_arguments(hedged, learner, options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(learner, hedged, **options)
