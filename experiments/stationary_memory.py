"""With one candidate a round, a memory of independent outcomes is multinomial in the long run (section 3.5)."""

import jax
import numpy as np
from _report import Report
from scipy import stats

import jaxlearn as jl

SIZE, RUNS, ROUNDS, FREQUENCIES = 10, 50_000, 500, [0.2, 0.3, 0.5]
CANDIDATES, DISCARDS = np.array([1, 1, 5, 10]), np.array([1.0, 0.3, 0.5, 0.3])

report = Report("The stationary law of a memory of 10 is multinomial when k = 1", panels=4, sharey=True)
memory = jl.beliefs.LimitedMemory(SIZE, DISCARDS[:, None], CANDIDATES[:, None])
# The second player never learns, and so draws independent outcomes.
learners = [jl.FictitiousPlay(memory), jl.Hedge(rate=0, prior=FREQUENCIES)]
run = jl.play(jl.Game(*np.zeros((2, 1, 3))), learners, ROUNDS, key=jax.random.split(jax.random.key(0), RUNS))

states = np.array([(i, j, SIZE - i - j) for i in range(SIZE + 1) for j in range(SIZE + 1 - i)])
expected = RUNS * stats.multinomial.pmf(states, SIZE, FREQUENCIES)
common, rows = expected > 10, []
for axes, counts, k, p in zip(report.axes, np.asarray(run.state[0].beliefs), CANDIDATES, DISCARDS, strict=True):
    observed = (counts[:, None] == states[None]).all(-1).sum(0)
    pooled = [np.append(cells[common], cells[~common].sum()) for cells in (observed, expected)]
    rows.append(
        {
            "k": k,
            "p": p,
            "multinomial p-value": stats.chisquare(*pooled).pvalue,
            "variance": (counts[:, 1] / SIZE).var(),
        }
    )
    axes.bar(range(SIZE + 1), np.bincount(counts[:, 1], minlength=SIZE + 1) / RUNS, label="simulated")
    axes.plot(stats.binom.pmf(range(SIZE + 1), SIZE, FREQUENCIES[1]), "ko", label="multinomial")
    axes.set(title=f"k = {k}, p = {p}", xlabel="memories of an outcome of frequency 0.3")
report.axes[0].set(ylabel="share of runs")
report.axes[0].legend()

exact = np.asarray(jl.bounds.stationary_variance(memory, FREQUENCIES[1]))[:, 0]
report.table([row | {"exact variance": variance} for row, variance in zip(rows, exact, strict=True)])
report.claim(all(row["multinomial p-value"] > 1e-3 for row in rows[:2]), "k = 1 is multinomial, whatever p is")
report.claim(all(row["multinomial p-value"] < 1e-9 for row in rows[2:]), "k > 1 is not")
report.claim(np.allclose([row["variance"] for row in rows], exact, rtol=0.03), "each variance is that of the formula")
report.finish()
