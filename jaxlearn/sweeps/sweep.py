"""`sweep`: a named grid of games, hyperparameters, starts and seeds."""

import contextlib
import hashlib
import json
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxlearn import __version__
from jaxlearn.core.environment import Environment, Names
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_array, as_count, float_dtype, pretty, require
from jaxlearn.engine.packing import Batch, pack
from jaxlearn.reports.labeled import RESERVED, to_dataset
from jaxlearn.sweeps import axes
from jaxlearn.sweeps.files import saving
from jaxlearn.verbs.arguments import as_learners, as_profile
from jaxlearn.verbs.either import prepare
from jaxlearn.verbs.execute import summarize

_ONE_LINE = 10_000


def sweep(
    environment: Any,
    learners: Any,
    rounds: int | None = None,
    *,
    over: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    duration: Any = None,
    start: Sequence[Any] | None = None,
    save: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """Plays every combination of some named axes in one compiled call, and returns the labeled results.

        >>> games = jl.games.random(jax.random.key(0), actions=(2, 2), batch=50)
        >>> grid = {"temperature": [0.1, 1.0], "recency": [0.01, 0.1, 0.5]}
        >>> results = jl.sweep(games, jl.SmoothFictitiousPlay(0.1), rounds=100, over=grid, seeds=4)
        >>> dict(results["regret"].sizes)
        {'temperature': 2, 'recency': 3, 'game': 50, 'seed': 4, 'player': 2}

    The dataset's attributes hold the versions, seeds and parameters that made it. A run that fails leaves `ok` false,
    with a `RuntimeWarning`, and the rest are kept.

    Args:
        environment: An environment, whose batch becomes the axis `game`; a dict of them by name; or a function that
            takes some of the axes, by name and one value at a time, and returns one.
        learners: One learner or one per player, or such a function.
        rounds, duration: The length of a `play`, or of a `flow`.
        over: The values of each axis. An axis that no function takes sets the learners' fields whose dotted paths end
            in its name, such as `"rate"`, `"beliefs.recency"` or, for the first player only, `"0.rate"`.
        seeds: A number of seeds from 0, or a list. Seed `s` plays with `jax.random.key(s)` at every point of the grid.
        start: A first strategy for each player. A batch of them becomes the axis `start`.
        save: A `.nc`, `.parquet` or `.csv` file to write, which is checked before the work starts.
        **options: Those of the verb, such as `measures`, `order` and `record`.
    """
    if unusable := [name for name in ("key", "resume") if name in options]:
        raise TypeError(f"sweep takes no {unusable[0]}=" + ": give it seeds=" * (unusable[0] == "key"))
    over, listed = _as_axes(over), _as_seeds(seeds)
    with contextlib.nullcontext() if save is None else saving(save) as write:
        grid = _Grid(environment, learners, over, start, listed)
        call = prepare(
            grid.environment,
            grid.learners,
            rounds,
            duration,
            key=grid.keys,
            start=grid.start,
            progress=progress,
            **options,
        )
        if Batch.of(call.job.measures).shape:
            raise ValueError("a sweep's measures must have no batch axes: give each value a measure of its own")
        statistics, ok = summarize(call._replace(names=grid.names))
        dataset = to_dataset(statistics, options.get("record") is not None, list(grid.sizes), ok)
        # An axis that changes nothing has a length of 1 in the run.
        unchanged = {name: np.zeros(size, int) for name, size in grid.sizes.items() if dataset.sizes[name] != size}
        dataset = dataset.isel(unchanged).assign_coords(grid.coordinates)
        length = {"rounds": int(call.end)} if duration is None else {"duration": float(duration)}
        dataset.attrs = _provenance(grid, over, listed, options) | length
        if write is not None:
            write(dataset)
    if failed := int((~dataset["ok"]).sum()):
        warnings.warn(
            f"{failed:,} of {dataset['ok'].size:,} runs failed: see the variable ok", RuntimeWarning, stacklevel=2
        )
    return dataset


class _Grid:
    """The arguments of the verb, each with one batch axis for each of `sizes`."""

    def __init__(
        self, environment: Any, learners: Any, over: dict[str, np.ndarray], start: Any, seeds: np.ndarray | None
    ) -> None:
        self.coordinates: dict[str, Any] = {
            name: own if own.ndim == 1 else np.arange(len(own)) for name, own in over.items()
        }
        if isinstance(environment, Mapping):
            environments, leading = list(environment.values()), ["game"]
            self.coordinates["game"] = np.array(list(map(str, environment)))
        else:
            environments, leading = axes.evaluated(environment, over)
        for own in environments or [None]:
            require(own, Environment, "environment", "a jl.Game or another environment, or a dict or function of them")
        first, shape = environments[0], Batch.of(environments[0]).shape
        trailing = (
            ["game"] if len(shape) == 1 and leading != ["game"] else [f"game_{axis}" for axis in range(len(shape))]
        )
        self.coordinates |= {name: np.arange(size) for name, size in zip(trailing, shape, strict=True)}
        starts = None if start is None else as_profile(start, first, "start")
        batches = [own.shape[: own.ndim - len(first.shapes[0])] for own in starts or () if own is not None]
        if len(count := np.broadcast_shapes(*batches)) > 1:
            raise ValueError(f"a sweep's starts must have at most one batch axis, got {count}")
        self.coordinates |= ({"start": np.arange(count[0])} if count else {}) | (
            {} if seeds is None else {"seed": seeds}
        )
        self.sizes = sizes = {name: len(values) for name, values in self.coordinates.items()}

        alike = all(own.names == first.names for own in environments)
        self.names = first.names if alike else Names.numbered(first.actions, first.members)
        self.environment = axes.stacked(
            [own.unnamed() for own in environments], leading, trailing, sizes, "environments"
        )
        self.start = starts and [
            own if own is None or own.ndim == len(first.shapes[0]) else axes.along(own, "start", sizes)
            for own in starts
        ]
        self.keys = (
            None
            if seeds is None
            else axes.along(jax.vmap(lambda seed: jax.random.key(seed, impl="threefry2x32"))(seeds), "seed", sizes)
        )

        rules, taken = axes.evaluated(learners, over)
        rules = [as_learners(own, len(first.actions)) for own in rules]
        if Batch.of(rules[0]).shape:
            raise ValueError("a sweep's learners must have no batch axes: name their values in over=")
        self.described = {"environment": first, "learners": rules[0]}
        used = {*leading, *taken}
        values = {name: axes.along(own, name, sizes) for name, own in over.items() if name not in used}
        self.learners = axes.with_fields(axes.stacked(rules, taken, [], sizes, "learners"), values, used)
        if unused := [name for name in over if name not in used]:
            raise ValueError(
                f"the axis {unused[0]!r} is neither a field of {rules[0][0]} nor an argument of a function"
            )


def _as_axes(over: Any) -> dict[str, np.ndarray]:
    require(over := {} if over is None else over, Mapping, "over", "a dict from the axes' names to their values")
    for name, values in over.items():
        require(name, str, "each key of over", "a string")
        if name in (*RESERVED, "game", "seed", "start"):
            raise ValueError(f"an axis cannot be called {name!r}, which the results use")
        if not np.ndim(values) or not len(values):
            raise ValueError(f"the axis {name!r} must list its values, got {values!r:.60}")
    return {name: np.array(values) for name, values in over.items()}


def _as_seeds(seeds: Any) -> np.ndarray | None:
    if seeds is None:
        return None
    if isinstance(seeds, numbers.Real):
        check_fits(100 * (count := as_count(seeds, "seeds", least=1)), f"{count:,} seeds", "ask for fewer")
        return np.arange(count, dtype=np.int32)
    listed = np.asarray(as_array(seeds, "seeds", "index"))
    if listed.ndim != 1 or not 0 < len(np.unique(listed)) == len(listed):
        raise ValueError(f"seeds must be a number, or a list of different whole numbers, got {seeds!r:.60}")
    return listed


def _provenance(
    grid: _Grid, over: Mapping[str, np.ndarray], seeds: np.ndarray | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Text and numbers only, which every format can hold."""
    environment, digest = grid.described["environment"], hashlib.sha256()
    for array in pack(grid.environment)[0]:
        digest.update(np.ascontiguousarray(array).data)
    title = getattr(environment, "title", "")
    counted = seeds is not None and (seeds == np.arange(len(seeds))).all()

    def spell(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else pretty(value, _ONE_LINE)

    return {
        "jaxlearn_version": __version__,
        "jax_version": jax.__version__,
        "precision": float_dtype().name,
        "environment": f"{type(environment).__name__}{f' {title!r}' * bool(title)} with actions {environment.actions}",
        "environment_sha256": digest.hexdigest(),
        "learners": json.dumps([pretty(own, _ONE_LINE) for own in grid.described["learners"]]),
        "over": json.dumps(dict(over), default=spell),
        "seeds": "none" if seeds is None else f"0 to {len(seeds) - 1}" if counted else json.dumps(seeds.tolist()),
        "options": json.dumps({**options, **({"start": grid.start} if grid.start else {})}, default=spell),
    }
