"""Recorded choices, checked and padded to one length."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxlearn.core.environment import Environment
from jaxlearn.core.values import as_count
from jaxlearn.fitting.from_runs import choices_in_run
from jaxlearn.fitting.from_tables import choices_in_table
from jaxlearn.verbs.run import Run


class Choices:
    """What some subjects chose, round by round, and what each of their actions would have paid.

        >>> jl.Choices(actions=[[0, 1, 1], [1]], payoffs=[[[1, 0], [0, 1], [0, 1]], [[1, 0]]])
        4 choices among 2 actions by 2 subjects, in 1 to 3 rounds each

    Every argument with an axis of rounds may be a list of sequences of unequal lengths. For one subject, leave
    out the axis of subjects.

    Args:
        actions: Indices from 0, of shape `(subjects, T)`.
        payoffs: Payoff vectors, `(subjects, T, K)`.
        mask: `(subjects, T)`. A round where it is false neither scores nor updates, and may hold anything.
        utility: In place of `payoffs`, and as belief learners need: the payoff of each action and outcome, of shape
            `(K, Y)`, `(subjects, K, Y)` or `(subjects, T, K, Y)`.
        outcomes: With `utility`: indices from 0, `(subjects, T)`.
        restart: `(subjects, T)`, true in each round that the learner begins afresh.
        cluster: A label for each subject. Standard errors allow for dependence within a cluster; by default each
            subject is one.
        subjects: A DataFrame with a row for each subject. Its index names them, and `fit` can group by its columns.
        action_names: A name for each action.

    Attributes:
        scored: The rounds that count in the likelihood: `mask`, unless `split` made these choices.
    """

    def __init__(
        self,
        actions: Any,
        payoffs: Any = None,
        mask: Any = None,
        *,
        utility: Any = None,
        outcomes: Any = None,
        restart: Any = None,
        cluster: Any = None,
        subjects: pd.DataFrame | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        if not (payoffs is not None) == (utility is None) == (outcomes is None):
            raise TypeError("Choices takes either payoffs, or both utility= and outcomes=")
        rounds = _Rounds(actions)
        self.mask = self.scored = rounds.present & (True if mask is None else rounds.flags(mask, "mask"))
        if not self.mask.any():
            raise ValueError("there are no choices: every round is masked out")
        self.restart = np.zeros_like(self.mask) if restart is None else rounds.flags(restart, "restart")
        self.utility = self.outcomes = None
        if payoffs is None:
            self.utility = _as_utility(utility, self.mask)
            self.outcomes = _as_indices(rounds.pad(outcomes, "outcomes"), self.mask, self.utility.shape[-1], "outcomes")
            payoffs = np.take_along_axis(self.utility, self.outcomes[..., None, None], -1)[..., 0]
        else:
            payoffs = rounds.pad(payoffs, "payoffs", vectors=True)
            _require(np.isfinite(payoffs).all(-1) | ~self.mask, "payoffs must be finite")
        # A learner computes on masked rounds too, so they hold payoffs that it is sure to accept.
        self.payoffs: np.ndarray = np.where(self.mask[..., None], payoffs, payoffs[self.mask][0])
        self.actions = _as_indices(rounds.pad(actions, "actions"), self.mask, payoffs.shape[-1], "actions")

        count = len(self.mask)
        self.subjects = pd.DataFrame(index=pd.RangeIndex(count, name="subject")) if subjects is None else subjects
        if not isinstance(self.subjects, pd.DataFrame) or len(self.subjects) != count:
            raise ValueError(f"subjects must be a DataFrame with {count} rows, one for each subject")
        self.cluster = np.arange(count) if cluster is None else self.groups(cluster, "cluster")[0]
        self.action_names = tuple(map(str, range(payoffs.shape[-1]) if action_names is None else action_names))
        if len(self.action_names) != payoffs.shape[-1]:
            raise ValueError(f"action_names must list {payoffs.shape[-1]} names, got {len(self.action_names)}")

    @classmethod
    def from_run(cls, run: Run, environment: Environment, player: int | None = None) -> Self:
        """The actions drawn in a run of a `Game` or `Stream`, made with `record=1` and an `Action()` measure.

        Each player of each run is a subject, or only `player` if one is given. The players of a run share a cluster.
        """
        return cls(**choices_in_run(run, environment, player))

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        subject: str = "subject",
        round: str = "round",
        action: str = "action",
        game: Any = None,
        group: str | None = None,
        opponent: str | None = None,
        payoffs: Sequence[str] | None = None,
        session: str | None = None,
        match: str | None = None,
        treatment: str | None = None,
        role: str | None = None,
        player: int | None = None,
        cluster: str | None = None,
        actions: Sequence[Any] | None = None,
        skip_missing: bool = False,
        decimal: str | None = None,
    ) -> Self:
        """Reads a long table, with a row for each choice, in any order. Most arguments name its columns.

        Args:
            table: A DataFrame, or the path of a CSV file.
            subject, round, action: Who chose, when and what. Actions are labels, or are numbered from 0 or from 1.
            game: The `Game` played, or with `treatment` a dict of games by that column's values.
            group: With `game`: the opponents are the other rows of the same session, match, round and group.
            opponent: With `game`, in place of `group`: the opponent's action.
            payoffs: In place of `game`: a column for each action, with what it would have paid.
            session: Subjects' and groups' labels start afresh in each session.
            match: Learning starts afresh in each match, and rounds may be numbered within it.
            role: Which player a row is, by name or number. Without it, the game must be symmetric.
            player: Keeps only the choices made in this role, numbered from 0.
            cluster: The clusters for standard errors, such as the sessions; by default the subjects.
            actions: The actions as the table spells them, in order, where neither the game nor the data can tell.
            skip_missing: Masks out the rounds in which a subject or its opponent made no choice, in place of raising.
            decimal: `"."` or `","`, where the numbers could be read either way.
        """
        given = {name: value for name, value in locals().items() if name != "cls"}
        return cls(**choices_in_table(**given))

    def select(self, subjects: Any) -> Self:
        """The choices of some subjects, given by positions or by a flag for each."""
        chosen, kept = np.arange(len(self.mask))[np.asarray(subjects)].ravel(), copy.copy(self)
        if not self.scored[chosen].any():
            raise ValueError("there are no choices among the subjects selected")
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray):
                setattr(kept, name, array[chosen])
        kept.subjects = self.subjects.iloc[chosen]
        return kept

    def split(self, rounds: int) -> tuple[Self, Self]:
        """The first `rounds` rounds, to fit to, and the rest, to test on. Learning in those includes the first."""
        early = np.arange(self.mask.shape[1]) < as_count(rounds, "rounds")
        first, rest = copy.copy(self), copy.copy(self)
        first.mask, first.scored, rest.scored = self.mask & early, self.scored & early, self.scored & ~early
        if not (first.scored.any() and rest.scored.any()):
            raise ValueError(f"rounds must leave choices on both sides, got {rounds} of {len(early)}")
        return first, rest

    def groups(self, by: Any, name: str = "by") -> tuple[np.ndarray, pd.Index]:
        """Each subject's group and the groups' labels, for `"subject"`, a column of `subjects` or a label for each."""
        if isinstance(by, str):
            if by == "subject":
                return np.arange(len(self.mask)), self.subjects.index
            columns = [own for own in self.subjects.columns if str(own).casefold() == by.casefold()]
            if not columns:
                known = ", ".join(map(repr, ["subject", *self.subjects.columns]))
                raise ValueError(f"{name}={by!r} is no column that is constant for each subject: choose from {known}")
            by = self.subjects[by if by in columns else columns[0]]
        if np.shape(by) != self.mask.shape[:1]:
            raise ValueError(
                f"{name} must give a label for each of {len(self.mask)} subjects, got shape {np.shape(by)}"
            )
        codes, labels = pd.factorize(np.asarray(by), sort=True)
        if codes.min() < 0:
            raise ValueError(f"{name} has no label for subject {self.subjects.index[int(np.argmin(codes))]}")
        return codes, pd.Index(labels, name=getattr(by, "name", None) or "group")

    def __len__(self) -> int:
        """The number of choices that count."""
        return int(self.scored.sum())

    def __repr__(self) -> str:
        lengths = self.scored.sum(1)
        rounds = f"{lengths.min():,}" + f" to {lengths.max():,}" * int(lengths.min() < lengths.max())
        people = f"{len(lengths):,} subjects, in {rounds} rounds each" if len(lengths) > 1 else "1 subject"
        return f"{len(self):,} choices among {self.payoffs.shape[-1]} actions by {people}"


class _Rounds:
    """How many rounds each subject has, as the actions tell it."""

    def __init__(self, actions: Any) -> None:
        if not np.iterable(actions) or not len(actions := _rows(actions)):
            raise ValueError(f"actions must have shape (subjects, rounds), got {actions!r:.60}")
        self._single = not np.iterable(actions[0])
        self._lengths = np.array([len(own) for own in ([actions] if self._single else actions)])
        self.present = np.arange(self._lengths.max()) < self._lengths[:, None]

    def pad(self, given: Any, name: str, vectors: bool = False) -> np.ndarray:
        try:
            rows = [np.asarray(own, float) for own in ([given] if self._single else _rows(given))]
        except (TypeError, ValueError):
            raise TypeError(
                f"{name} must be numbers, with the same count in each round; for labels, use Choices.from_table"
            ) from None
        if len(rows) != len(self._lengths):
            raise ValueError(f"{name} has {len(rows)} subjects, but actions has {len(self._lengths)}")
        own_shape = next((row.shape[-1:] for row in rows if row.size), ()) if vectors else ()
        for subject, (row, length) in enumerate(zip(rows, self._lengths, strict=True)):
            if row.shape != (length, *own_shape) and (length or row.size):
                expected = f"({length}, K)" if vectors else f"({length},)"
                raise ValueError(
                    f"{name} must have shape {expected} for subject {subject}, as its actions do, got {row.shape}"
                )
        padded = np.zeros(self.present.shape + own_shape)
        padded[self.present] = np.concatenate([row.reshape(len(row), *own_shape) for row in rows])
        return padded

    def flags(self, given: Any, name: str) -> np.ndarray:
        padded = self.pad(given, name)
        _require((padded == 0) | (padded == 1), f"{name} must be true or false")
        return padded.astype(bool)


def _rows(given: Any) -> Any:
    return np.asarray(given) if hasattr(given, "shape") else list(given)


def _as_indices(values: np.ndarray, mask: np.ndarray, count: int, name: str) -> np.ndarray:
    _require(np.isin(values, np.arange(count)) | ~mask, f"{name} must be whole numbers from 0 to {count - 1}", values)
    return np.where(mask, values, 0).astype(np.int32)


def _as_utility(utility: Any, mask: np.ndarray) -> np.ndarray:
    """Gives the tables an axis of subjects, and one of rounds that may have length 1."""
    utility = np.array(utility, float)
    if utility.ndim < 2 or utility.shape[:-2] != mask.shape[: utility.ndim - 2] or not utility.size:
        raise ValueError(
            f"utility must have shape (K, Y), or that after {mask.shape[:1]} or {mask.shape}, got {utility.shape}"
        )
    tables = (
        utility if utility.ndim == 4 else np.broadcast_to(utility[..., None, :, :], (len(mask), 1, *utility.shape[-2:]))
    )
    _require(np.isfinite(tables).all((2, 3)), "utility must be finite")
    return tables


def _require(holds: Any, demand: str, values: np.ndarray | None = None) -> None:
    if not holds.all():
        subject, round = np.argwhere(~holds)[0]
        got = "" if values is None else f", not {values[subject, round]:g},"
        raise ValueError(f"{demand}{got} at index [{subject}, {round}]")
