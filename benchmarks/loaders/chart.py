"""Draw the re-ID preset's rates as bars, from the file of `python -m benchmarks --json`.

python -m benchmarks.loaders.chart figures.json docs/pictures/loaders.png
"""

import argparse
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.loaders.jobs import BASELINE, JOBS

TITLE = "Market-1501 JPEGs to augmented float32 batches"


def draw(rates: Mapping[str, Sequence[float]], path: Path) -> None:
    """A bar is the median of the rounds, and its whisker their range."""
    figure = Figure(figsize=(6.4, 1 + 0.36 * len(rates)), layout="constrained")
    panel = figure.subplots()
    for name, values in sorted(rates.items(), key=lambda item: statistics.median(item[1])):
        median = statistics.median(values)
        spread = [[median - min(values)], [max(values) - median]]
        colour = "#1f6fb2" if name.startswith("gluon_reid") else "#a7adb4"
        bars = panel.barh(name, median, xerr=spread, color=colour)
        panel.bar_label(bars, fmt="{:,.0f}", padding=4)
    panel.set_title(TITLE, loc="left", fontsize=11)
    panel.set_xlabel("images per second of CPU time, on one thread")
    panel.margins(x=0.12)
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rates = {
        figure["name"]: [1000 / ms for ms in figure["values"]]
        for run in json.loads(options.figures.read_text())["benchmarks"]
        for figure in run["figures"]
        if (figure["job"], figure["unit"]) == (JOBS["preset"].title, "CPU ms")
        and figure["name"] != BASELINE
    }
    if not rates:
        parser.error(f"{options.figures} has no run of `loaders --jobs preset`")
    draw(rates, options.picture)


if __name__ == "__main__":
    main()
