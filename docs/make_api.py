"""Writes `api.md` from the package's docstrings.

python docs/make_api.py
"""

import inspect
import re
from pathlib import Path

import jaxlearn as jl
from jaxlearn.cli.spelling import signature

MODULES = [
    "adversaries",
    "analysis",
    "beliefs",
    "bounds",
    "games",
    "measures",
    "plot",
    "potentials",
    "responses",
    "schedules",
]
# Users get these, and do not build them.
RESULTS = (
    "Aggregated",
    "Ending",
    "Feedback",
    "Fit",
    "History",
    "Moves",
    "Online",
    "Problem",
    "Round",
    "Run",
    "RunFailed",
    "Setting",
    "Stability",
    "Tuned",
)
HEADER = "# API reference\n\n`make docs` builds this page from the docstrings.\n"


def as_markdown(docstring):
    """Turns sections such as `Args:` into lists, and examples into code."""
    blocks = []
    for block in docstring.split("\n\n"):
        heading, _, body = block.partition("\n")
        if heading.lstrip().startswith(">>>"):
            blocks.append(f"```pycon\n{inspect.cleandoc(chr(10) + block)}\n```")
        elif re.fullmatch(r"[A-Z]\w+:", heading):
            items = re.sub(r"\n {5,}", " ", body)
            blocks.append(
                f"{heading}\n\n"
                + re.sub(r"^ {4}(?:([*\w, ]+): )?", lambda m: f"- `{m[1]}`: " if m[1] else "- ", items, flags=re.M)
            )
        else:
            blocks.append(block)
    return "\n\n".join(blocks)


def own_docstring(thing):
    """Neither an inherited docstring, nor the signature that a dataclass makes up."""
    docstring = inspect.cleandoc(thing.__doc__ or "")
    return "" if re.match(r"\w+\(", docstring) else docstring


def members(kind, name):
    inherited = (base for base in reversed(kind.__mro__) if base is kind or base.__name__ == "Statistics")
    for title, member in {title: member for base in inherited for title, member in vars(base).items()}.items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if not title.startswith("_") and inspect.isfunction(function) and function.__doc__:
            spelled = (
                title if isinstance(member, property) else re.sub(r"\((self|cls)(, )?", "(", signature(title, function))
            )
            yield f"#### `{name}.{spelled}`\n\n{as_markdown(own_docstring(function))}\n"


def entries(prefix, module):
    for name in sorted(module.__all__, key=str.lower):
        if callable(thing := getattr(module, name)):
            built = not inspect.isclass(thing) or not (inspect.isabstract(thing) or name in RESULTS)
            yield f"### `{prefix}.{signature(name, thing) if built else name}`\n\n{as_markdown(own_docstring(thing))}\n"
            yield from members(thing, name) if inspect.isclass(thing) else ()


def page():
    parts = [HEADER, "## `jl`\n", *entries("jl", jl)]
    for name in MODULES:
        parts += [f"## `jl.{name}`\n", *entries(f"jl.{name}", getattr(jl, name))]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
