"""How a combination of forecasts did, beside each forecaster."""

from typing import Any

import jax
import numpy as np

from jaxlearn.reports.text import align, printable


def score(result: Any, forecasts: Any, targets: Any) -> dict[str, Any]:
    """Each one's mean loss and root mean squared error, over the rounds in which it and the target are known."""
    actual = targets.reindex(forecasts.index).to_numpy()

    def row(predictions: Any) -> dict[str, Any]:
        known = ~np.isnan(predictions.to_numpy() - actual)
        pair = predictions.to_numpy()[known], actual[known]
        loss, square = (
            np.sum(values) / (known.sum() or np.nan)
            for values in (np.asarray(jax.vmap(result.loss)(*pair)), (pair[0] - pair[1]) ** 2)
        )
        return {"rounds": known.sum(), "loss": loss, "rmse": np.sqrt(square)}

    return {
        "loss": result.loss.kind,
        "combination": row(result.predictions),
        "plain_mean": row(forecasts.mean(axis=1)),
        "forecasters": [
            {"name": name, **row(own), "next_weight": result.next_weights[name]} for name, own in forecasts.items()
        ],
    }


def describe(scores: dict[str, Any]) -> str:
    rows = [["", "rounds", f"mean {scores['loss']} loss", "RMSE", "next weight"]]
    named = [("combination", scores["combination"]), ("plain mean", scores["plain_mean"])]
    for name, own in [*named, *((own["name"], own) for own in scores["forecasters"])]:
        weight = f"{own['next_weight']:.4f}" if "next_weight" in own else ""
        rows.append([printable(name), f"{own['rounds']:,}", f"{own['loss']:.6g}", f"{own['rmse']:.6g}", weight])
    return "\n".join(align(rows, left=(0,)))
