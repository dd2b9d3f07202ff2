"""A run as a few numbers per player, and as a table of them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxlearn.core.values import is_local

_MOST_ROWS = 12
_LONGEST_NAME = 32


def summarize(run: Any) -> list[dict[str, Any]]:
    """Returns each player's names, and the mean and standard deviation of each field over the runs."""
    fields = {"average": run.average, "strategy": run.strategy, "payoff": run.payoff, "regret": run.regret}
    return [
        {
            "name": name,
            "actions": list(actions),
            **{field: _spread(arrays[i], run.payoff[0].ndim) for field, arrays in fields.items()},
        }
        for i, (name, actions) in enumerate(zip(*run.names[:2], strict=True))
    ]


def summarize_measures(run: Any) -> dict[str, dict[str, Any]]:
    """Returns the mean and standard deviation of each array of the measures, by its dotted path."""
    arrays = jax.tree.leaves_with_path(run.measures)
    return {jax.tree_util.keystr(path, simple=True, separator="."): _spread(own, run.ok.ndim) for path, own in arrays}


def _spread(array: Any, rank: int) -> dict[str, Any]:
    rows = np.asarray(array, np.float64).reshape(-1, *array.shape[rank:])
    with np.errstate(invalid="ignore"):
        return {"mean": rows.mean(0).tolist(), "sd": rows.std(0).tolist()}


def can_describe(run: Any) -> bool:
    """Whether `run` holds results, and not the tracers, shapes or cotangents that JAX may put in a pytree."""
    leaves = jax.tree.leaves((run.average, run.strategy, run.payoff, run.regret, run.round, run.ok))
    arrays = all(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves) and is_local(leaves)
    return arrays and len(leaves) == 4 * len(run.average) + 2 and run.ok.dtype == bool and run.ok.size > 0


def describe(run: Any) -> str:
    """Returns a heading and a table with one row per player and action."""
    many = run.payoff[0].size > 1

    def cell(value: dict[str, Any], spec: str, index: Any = ()) -> str:
        mean, sd = (np.asarray(value[part])[index] + 0.0 for part in ("mean", "sd"))
        return f"{mean:{spec}} ± {sd:{spec}}" if many else f"{mean:{spec}}"

    rows = [["player", "payoff", "regret", "action", "average play", "next strategy"]]
    for number, player in enumerate(summarize(run)):
        lead = [
            printable(player["name"]) or f"player {number}",
            cell(player["payoff"], "#.4g"),
            cell(player["regret"], "#.3g"),
        ]
        most_played = np.argsort(np.negative(player["average"]["mean"]), kind="stable")
        for action in sorted(most_played[:_MOST_ROWS]):
            play = [cell(player[field], ".4f", action) for field in ("average", "strategy")]
            rows.append([*lead, printable(player["actions"][action]) or str(action), *play])
            lead = ["", "", ""]
        if len(most_played) > _MOST_ROWS:
            rows.append([*lead, f"({len(most_played) - _MOST_ROWS} rarer)", "", ""])
    return "\n".join([_heading(run), *align(rows, left=(0, 3)), *_notes(run)])


def printable(name: str, longest: int = _LONGEST_NAME) -> str:
    """Returns a name on one line, with nothing in it that a terminal would act on."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(name.split()))
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def _heading(run: Any) -> str:
    rounds = int(np.max(np.asarray(run.round)))
    play = f"{rounds:,} round{'s' * (rounds != 1)} of {'sampled' if run.continuation.sample else 'expected'} play"
    if run.continuous:
        play = f"{'sampled ' * run.continuation.sample}continuous play to time {np.max(np.asarray(run.round)):g}"
    members = run.names.members
    play += f" with {members:,} players in each role" if members else ""
    if run.ok.size == 1:
        return f"Run of {play}" + " (mean ± standard deviation over players)" * bool(members)
    shape = f" in a batch of {' × '.join(map(str, run.ok.shape))}" if run.ok.ndim > 1 else ""
    return f"{run.ok.size:,} runs{shape}, {play} (mean ± standard deviation over runs{' and players' * bool(members)})"


def _notes(run: Any) -> list[str]:
    notes = [f"measures: {', '.join(map(printable, run.measures))}"] if run.measures else []
    for name, value in summarize_measures(run).items():
        if isinstance(value["mean"], float):
            notes.append(f"  {printable(name)}: {value['mean']:#.4g}" + f" ± {value['sd']:#.4g}" * (run.ok.size > 1))
    if run.history is not None:
        notes.append(f"history entries: {run.history.round.shape[-1]:,}")
    if failed := int(np.sum(~np.asarray(run.ok))):
        notes.append(f"failed: {failed:,} (see .ok)")
    return notes


def align(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return [
        "  ".join(f"{text:{'<' if i in left else '>'}{widths[i]}}" for i, text in enumerate(row)).rstrip()
        for row in rows
    ]
