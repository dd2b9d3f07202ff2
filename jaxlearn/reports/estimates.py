"""A fit as a table of text."""

from typing import Any

import numpy as np

from jaxlearn.reports.text import align, printable

_MOST_GROUPS = 6


def describe(fit: Any) -> str:
    """A heading, the estimates and the measures of fit. Many groups are summarized by their quartiles."""
    count = 1 if fit.groups is None else len(fit.groups)
    heading = f"{type(fit.learner).__name__} fitted to {fit.choices!r}" + f", in {count:,} groups" * (
        fit.groups is not None
    )
    body = _summary(fit) if count > _MOST_GROUPS else _estimates(fit)
    total = float(np.sum(fit.log_likelihood))
    chance = -len(fit.choices) * np.log(fit.choices.payoffs.shape[-1])
    aic, bic = criteria(fit)
    measures = f"log-likelihood {total:.2f} (uniform play {chance:.2f}), AIC {aic:.2f}, BIC {bic:.2f}"
    held_out = "" if fit.held_out is None else f", held out {np.sum(fit.held_out):.2f}"
    return "\n".join([heading, *body, measures + held_out, *fit.doubts()])


def criteria(fit: Any) -> tuple[float, float]:
    """The AIC and the BIC of all the groups as one model."""
    total, parameters = float(np.sum(fit.log_likelihood)), fit.parameters * np.size(fit.log_likelihood)
    return 2 * parameters - 2 * total, parameters * np.log(len(fit.choices)) - 2 * total


def _estimates(fit: Any) -> list[str]:
    table, grouped = fit.to_pandas(), fit.groups is not None
    rows = [["group"] * grouped + ["parameter", "estimate", "standard error", "95% interval", ""]]
    for label, row in zip(table.index, table.itertuples(), strict=True):
        names = [", ".join(map(str, label[:-1])), label[-1]] if grouped else [label]
        note = "not identified" if not row.identified else "on the edge" if row.on_edge else ""
        error = f"{row.standard_error:#.3g}" if np.isfinite(row.standard_error) else ""
        rows.append([*map(printable, names), f"{row.estimate:#.4g}", error, f"{row.low:.4g} to {row.high:.4g}", note])
    clusters = np.atleast_1d(fit.clusters)
    source = f"clustered, in {clusters.sum():,} clusters" if clusters.all() else "from the Hessian"
    source += ", or clustered where a group has enough clusters" * bool(clusters.any() and not clusters.all())
    return [*align(rows, left=(0, grouped, len(rows[0]) - 1)), f"Standard errors are {source}."]


def _summary(fit: Any) -> list[str]:
    rows = [["parameter", "lower quartile", "median", "upper quartile", "on the edge", "not identified"]]
    for name, own in fit.to_pandas().groupby(level="parameter", sort=False):
        quartiles = (f"{value:#.4g}" for value in own["estimate"].quantile([0.25, 0.5, 0.75]))
        rows.append([printable(name), *quartiles, f"{own['on_edge'].sum():,}", f"{(~own['identified']).sum():,}"])
    return align(rows, left=(0,))
