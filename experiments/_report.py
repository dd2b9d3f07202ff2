"""What every experiment does at its end: print a table, save a figure, and fail if a claim does."""

import sys
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from jaxlearn.plot.style import COLORS

mpl.rcParams.update(
    {
        "axes.prop_cycle": mpl.cycler(color=COLORS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 11,
        "legend.frameon": False,
    }
)


class Report:
    """A figure of `panels` side by side, and the claims that the experiment makes."""

    def __init__(self, title, panels=1, **options):
        print(f"\n{title}\n{'=' * len(title)}")
        self.figure = Figure(figsize=(max(4.4 * panels, 7), 4), layout="constrained")
        self.figure.suptitle(title)
        self.axes = self.figure.subplots(1, panels, **options)
        self.failed = False

    def table(self, rows):
        print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format, na_rep=""), end="\n\n")

    def claim(self, holds, statement):
        print(f"{'holds' if holds else 'FAILS'}: {statement}")
        self.failed |= not holds

    def finish(self):
        path = Path("out") / Path(sys.argv[0]).with_suffix(".png").name
        path.parent.mkdir(exist_ok=True)
        self.figure.savefig(path, dpi=120)
        print(f"Saved {path}")
        sys.exit(int(self.failed))
