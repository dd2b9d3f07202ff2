import numpy as np

from jaxlearn.optimize.trust_region import minimize


def test_a_search_follows_a_bent_and_nearly_flat_valley_to_its_end():
    # The infimum is 0, as x falls along y = 0.1 exp(x). Unidentified parameters make such valleys.
    def evaluate(points, _):
        grown = np.exp(points[:, 0])
        off = points[:, 1] - 0.1 * grown
        return 50 * off**2 + 1e-5 * grown, np.stack([(1e-5 - 10 * off) * grown, 100 * off], 1)

    starts = np.random.default_rng(0).uniform(-1, 1, (50, 1, 2))
    found = minimize(evaluate, starts, np.full(2, -20.0), np.full(2, 20.0), 500, lambda _: None)
    assert found.converged.all()
    assert found.values.max() < 1e-5
