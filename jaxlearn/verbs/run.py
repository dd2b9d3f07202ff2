"""What the verbs return."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxlearn.core.draws import as_key
from jaxlearn.core.environment import Names
from jaxlearn.core.values import Aside
from jaxlearn.engine.paths import Path
from jaxlearn.engine.placement import gather
from jaxlearn.reports import text

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

STATUSES = (
    "it was solved",
    "the solver took max_steps steps: raise max_steps, loosen the tolerances, or use an implicit solver if it is stiff",
    "no step was small enough: the state blew up, the drift was not finite, or a payoff was outside a bandit's range",
)


class Statistics(eqx.Module):
    """What a run and its history have in common. The four tuples hold one entry per player.

    Attributes:
        strategy: The mixed strategy for the next round.
        average: The mean of the mixed strategies played.
        payoff: The mean of `<strategy, payoffs>`.
        regret: The best fixed action's mean payoff minus `payoff`. It may be negative.
        measures: The results of `measures=`, by name.
        round: The number of rounds played.
        names: What the environment calls the players and their actions.
    """

    strategy: tuple[Float[Array, "*batch _actions"], ...]
    average: tuple[Float[Array, "*batch _actions"], ...]
    payoff: tuple[Float[Array, "*batch"], ...]
    regret: tuple[Float[Array, "*batch"], ...]
    measures: dict[str, Any]
    round: Int[Array, "..."]
    names: Names = eqx.field(static=True)

    @property
    def time(self) -> Array:
        """The time that `flow` reached. It is `round`, since one unit of time is one round."""
        return self.round

    @property
    def continuous(self) -> bool:
        """Whether this comes from `flow`."""
        return self.round.dtype.kind == "f"

    def to_xarray(self) -> "xr.Dataset":
        """Returns the fields and measures as labeled arrays over the batch, `player` and `action`."""
        from jaxlearn.reports.labeled import to_dataset

        return to_dataset(gather(self), timed=isinstance(self, History))

    def to_pandas(self) -> "pd.DataFrame":
        """Returns the four fields as a long table, with one row per run, player and action."""
        from jaxlearn.reports.labeled import to_table

        return to_table(self.to_xarray())


class History(Statistics):
    """What a run would have returned at each recorded round, on a time axis after the batch axes."""


class Continuation(eqx.Module):
    """What `resume=` needs beside the learners' states. `setting` describes who played, and in what."""

    environment: Any
    tallies: tuple[Any, ...]
    key: Array | None
    measures: dict[str, Any]
    setting: tuple[str, ...] = eqx.field(static=True)
    sample: bool = eqx.field(static=True)
    alternating: bool = eqx.field(static=True)
    path: Aside = eqx.field(static=True)


class Run(Statistics):
    """The result of `play` or `flow`: a pytree whose arrays lead with the batch axes.

    Attributes:
        state: Each learner's state.
        ok: Whether each run stayed finite, with strategies that are probability distributions.
        history: The recorded rounds, or `None`.
    """

    state: tuple[Any, ...]
    ok: Bool[Array, "*batch"]
    history: History | None
    continuation: Continuation

    @property
    def key(self) -> PRNGKeyArray | None:
        """The keys of the runs, or `None` if none was given."""
        return None if self.continuation.key is None else as_key(self.continuation.key)

    @property
    def path(self) -> Path:
        """Whether a kernel or `jax.vmap` ran, why, and on how many devices."""
        return self.continuation.path.value

    @property
    def status(self) -> Int[Array, "*batch"] | None:
        """How each solve of `flow` ended: 0 if it succeeded, and otherwise an index into `jl.STATUSES`."""
        return self.continuation.environment.status if self.continuous else None

    def __repr__(self) -> str:
        return text.describe(self) if text.can_describe(self) else super().__repr__()


class RunFailed(FloatingPointError):
    """Some runs went non-finite or left the simplex. `run` holds every result, and `run.ok` says which."""

    def __init__(self, message: str, run: Run | None = None) -> None:
        super().__init__(message)
        self.run = run
