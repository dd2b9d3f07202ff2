"""Builds learners and named games from their Python spelling. The text is parsed, never evaluated."""

import ast
import difflib
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

LONGEST_TEXT = 10_000

Catalog = Mapping[str, Callable[..., Any]]


def build(text: str, catalog: Catalog, nested: Catalog, what: str, overrides: Mapping[str, Any] | None = None) -> Any:
    """Returns the object that `text` spells: a name from `catalog`, perhaps with arguments.

    Arguments are literals, lists, or calls of the names in `nested`. `overrides` replace arguments by name.
    """
    return _call(_parse(text, what), catalog, nested, what, overrides)


def literal(text: str, what: str) -> Any:
    """Returns the number or nested list of numbers that `text` spells."""
    return _value(_parse(text, what), {})


def signature(name: str, maker: Callable[..., Any]) -> str:
    """Returns how to call `maker`, such as `Hedge(rate, prior=None)`."""
    accepted = inspect.signature(maker)
    bare = [own.replace(annotation=own.empty) for own in accepted.parameters.values() if not own.name.startswith("_")]
    return f"{name}{accepted.replace(parameters=bare, return_annotation=accepted.empty)}"


def _parse(text: str, what: str) -> ast.expr:
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"the {what} has {len(text):,} characters, more than the limit of {LONGEST_TEXT:,}")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is malformed or nested too deeply"
        raise ValueError(f"cannot read the {what} {text[:60]!r}: {reason}") from None


def _call(
    node: ast.expr, catalog: Catalog, nested: Catalog, what: str, overrides: Mapping[str, Any] | None = None
) -> Any:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    # `jl.Hedge` and `jl.schedules.Power` are spelled as in Python, but only the last name counts.
    name = call.func.attr if isinstance(call.func, ast.Attribute) and _is_ours(call.func.value) else None
    name = call.func.id if isinstance(call.func, ast.Name) else name
    if name is None or name not in catalog:
        close = difflib.get_close_matches(name or "", list(catalog), 1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(catalog)}"
        raise ValueError(f"unknown {what}{f' {name!r:.60}' if name else ''}: {hint}")
    arguments = [_value(argument, nested) for argument in call.args]
    keywords = {keyword.arg or "**": _value(keyword.value, nested) for keyword in call.keywords}
    if len(keywords) < len(call.keywords):
        raise ValueError(f"{name} got the same argument twice")
    try:
        accepted = inspect.signature(catalog[name])
        given = accepted.bind_partial(*arguments, **keywords).arguments | dict(overrides or {})
        accepted.bind(**given)
    except TypeError as error:
        raise TypeError(f"{signature(name, catalog[name])}: {error}") from None
    return catalog[name](**given)


def _is_ours(node: ast.expr) -> bool:
    node = node.value if isinstance(node, ast.Attribute) else node
    return isinstance(node, ast.Name) and node.id in (
        "jl",
        "jaxlearn",
        "beliefs",
        "games",
        "measures",
        "potentials",
        "responses",
        "schedules",
    )


def _value(node: ast.expr, catalog: Catalog) -> Any:
    if isinstance(node, ast.Call) and catalog:
        return _call(node, catalog, catalog, "name in an argument")
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item, catalog) for item in node.elts]
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _fraction(node)
    return _number(node)


def _fraction(node: ast.BinOp) -> float:
    try:
        return _number(node.left) / _number(node.right)
    except (ZeroDivisionError, OverflowError):
        raise ValueError("a fraction must have a finite value") from None


def _number(node: ast.expr) -> float:
    signed = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd)
    sign, digits = (-1 if isinstance(node.op, ast.USub) else 1, node.operand) if signed else (1, node)  # pyright: ignore[reportAttributeAccessIssue]
    if not (isinstance(digits, ast.Constant) and isinstance(digits.value, int | float)):
        raise ValueError(
            f"the argument at character {node.col_offset + 1} must be a number, a fraction, True, False, None or "
            "a list of them: expressions are not evaluated"
        )
    return sign * digits.value
