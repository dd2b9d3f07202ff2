"""Studies made of several fits: a comparison of models, and the recovery of known parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxlearn.core.learner import Learner
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_count, require
from jaxlearn.fitting.choices import Choices
from jaxlearn.fitting.estimation import fit, free_parameters
from jaxlearn.fitting.likelihood import simulate_choices
from jaxlearn.fitting.result import Fit
from jaxlearn.reports.estimates import criteria


def compare_fits(fits: Mapping[str, Fit], test: Choices | None = None) -> pd.DataFrame:
    """A table of fits to the same choices, by name, with the lowest BIC first.

    Its `held_out` column is the log-likelihood of `test`, or else that of the fits' cross-validation.
    """
    require(fits, Mapping, "fits", "a dict from names to fits")
    rows = {}
    for name, own in fits.items():
        require(own, Fit, f"fits[{name!r}]", "the result of jl.fit")
        first = next(iter(fits.values())).choices
        if not (
            np.array_equal(own.choices.scored, first.scored) and np.array_equal(own.choices.actions, first.actions)
        ):
            raise ValueError(
                f"{name!r} was fitted to other choices than {next(iter(fits))!r}, so they cannot be compared"
            )
        held_out = own.held_out if test is None else own.score(test)
        rows[name] = {
            "parameters": own.parameters * np.size(own.log_likelihood),
            "log_likelihood": np.sum(own.log_likelihood),
            **dict(zip(("aic", "bic"), criteria(own), strict=True)),
            "held_out": np.nan if held_out is None else np.sum(held_out),
            "converged": bool(np.all(own.converged)),
        }
    if not rows:
        raise ValueError("fits is empty")
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("model").sort_values("bic")
    table.insert(4, "bic_above_best", table["bic"] - table["bic"].min())
    return table.dropna(axis=1, how="all")


def recover(
    learner: Learner,
    choices: Choices,
    free: str | Sequence[str] | None = None,
    *,
    key: Array,
    repeats: int = 100,
    level: float = 0.95,
    **options: Any,
) -> pd.DataFrame:
    """Shows what a study of this design could learn, were `learner` the truth.

    It simulates every subject `repeats` times against the recorded payoffs, and fits each repeat, all in one batch.

    Args:
        level: That of the intervals whose coverage is counted.
        **options: Those of `fit`, except `by`. `tremble` is part of the truth.

    Returns:
        A row for each free number: the `truth`, the estimates' `mean`, `median` and `sd`, their median
        `standard_error`, and the shares of repeats whose interval has `coverage` of the truth, that are `on_edge`,
        `identified` and `converged`.
    """
    require(choices, Choices, "choices", "a jl.Choices")
    repeats, count = as_count(repeats, "repeats", least=2), len(choices.mask)
    check_fits(4 * repeats * choices.payoffs.nbytes, f"{repeats:,} repeats", "ask for fewer")
    parameters = free_parameters(learner, options.get("tremble"), choices, free, grouped=True)
    truth, tremble = parameters.tree
    simulated = simulate_choices(truth, choices.select(np.tile(np.arange(count), repeats)), key, tremble)
    table = fit(learner, simulated, free, by=np.repeat(np.arange(repeats), count), **options).to_pandas(level)
    table["truth"] = np.tile(parameters.normalized(parameters.values), repeats)
    table["coverage"] = (table["low"] <= table["truth"]) & (table["truth"] <= table["high"])
    return table.groupby(level="parameter", sort=False).agg(  # pyright: ignore[reportReturnType]
        truth=("truth", "first"),
        mean=("estimate", "mean"),
        median=("estimate", "median"),
        sd=("estimate", "std"),
        standard_error=("standard_error", "median"),
        **{flag: (flag, "mean") for flag in ("coverage", "on_edge", "identified", "converged")},
    )
