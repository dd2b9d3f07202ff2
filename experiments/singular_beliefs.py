"""The recursive belief's stationary law need not have a density (section 4).

With μ above 1/2, the beliefs that follow different outcomes do not overlap, and the law lives on a fractal of
dimension log(Y) / log(1 / (1 − μ)).
"""

import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("The stationary law of the recursive belief can be singular", panels=3)
generator, rows = np.random.default_rng(0), []
for axes, (outcomes, recency) in zip(report.axes, [(2, 0.2), (2, 0.6), (3, 0.55)], strict=True):
    seen = generator.integers(outcomes, size=2_000_000)
    beliefs = np.asarray(jl.beliefs.track(jl.beliefs.Recursive(recency), seen, outcomes))[100:]
    # The entropy of a histogram grows with its resolution at the rate of the law's dimension.
    resolutions, entropies = np.geomspace(16, 512, 12), []
    for resolution in resolutions:
        cells = (beliefs[:, 1:] * resolution).astype(int) @ 1000 ** np.arange(outcomes - 1)
        shares = np.unique(cells, return_counts=True)[1] / len(cells)
        entropies.append(-shares @ np.log(shares))
    measured, exact = np.polyfit(np.log(resolutions), entropies, 1)[0], np.log(outcomes) / -np.log1p(-recency)
    rows.append(
        {
            "outcomes": outcomes,
            "μ": recency,
            "dimension": measured,
            "in theory": min(exact, outcomes - 1),
            "of a density": outcomes - 1,
        }
    )

    axes.set(title=f"{outcomes} equally likely outcomes, μ = {recency}")
    if outcomes == 2:
        axes.hist(beliefs[:, 1], bins=1000, range=(0, 1), density=True, histtype="stepfilled")
        axes.set(xlabel="belief in outcome 1", ylabel="density of the histogram")
    else:
        corners = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
        axes.plot(*(beliefs[:200_000] @ corners).T, ",")
        axes.set(aspect="equal")
        axes.set_axis_off()

report.table(rows)
report.claim(
    all(abs(row["dimension"] - row["in theory"]) < 0.04 for row in rows), "each dimension is the predicted one"
)
report.claim(
    all(row["dimension"] < row["of a density"] - 0.2 for row in rows[1:]), "with μ > 1/2 the law has no density"
)
report.finish()
