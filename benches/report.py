"""Runs the measures, and writes their table and plot."""

import os
import re
import sys
from contextlib import closing
from html import escape
from pathlib import Path

import side_by_side
from cluster_scale import cluster
from cold import cold, kubernetes
from compare import Result
from greedy import greedy
from measures import bodies, contention, exclusive, memory, options, scale, warm
from rig import Rig

MEASURES = (warm, exclusive, bodies, options, contention, cold, kubernetes, scale, memory, cluster, greedy)
PAGE, PLOT = Path("docs/performance.md"), Path("docs/performance.svg")


def misses(result: Result) -> bool:
    return result.value < (result.at_least or 0) or (result.at_most is not None and result.value > result.at_most)


def row(result: Result) -> str:
    decimals = 2 if result.unit == "x" else 1 if result.unit and result.value < 100 else 0
    value = f"{result.value:,.{decimals}f}{result.unit}"
    bounds = (("at least", result.at_least), ("at most", result.at_most))
    target = "".join(f"{words} {bound:g}{result.unit}" for words, bound in bounds if bound is not None)
    return f"| {result.name} | {f'**{value}, missed**' if misses(result) else value} | {target} | {result.detail} |"


def write_table(heading: str, results: list[Result]) -> None:
    """Replaces the table whose first column has this heading."""
    table = "\n".join([f"| {heading} | Result | Target | Figures |", "|---|---|---|---|", *map(row, results), ""])
    PAGE.write_text(re.sub(rf"^\| {heading} \|.*\n(\|.*\n)*", lambda _: table, PAGE.read_text(), flags=re.M))


def plot(results: list[Result]) -> str:
    ratios = [result for result in results if result.unit == "x"]
    left, scale = 290, 380 / max(2.0, *(result.value for result in ratios))
    shapes = []
    for place, result in enumerate(ratios):
        top, end = 36 + 26 * place, left + scale * result.value
        name = escape(result.name + (" (lower is better)" if result.at_most else ""))
        colour = "#c8553d" if misses(result) else "#4c86a8"
        shapes.append(f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{name}</text>')
        shapes.append(f'<rect x="{left}" y="{top}" width="{end - left:.0f}" height="18" fill="{colour}"/>')
        shapes.append(f'<text x="700" y="{top + 13}">{result.value:.2f}</text>')
        if target := result.at_least or result.at_most:
            shapes.append(f'<path d="M{left + scale * target:.0f} {top - 2}v22" stroke="black" stroke-width="2"/>')
    size = f'width="740" height="{44 + 26 * len(ratios)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    title = f'<text x="{left}" y="20">Ratios, with each target as a black line</text>'
    return "\n".join([head, f'<rect {size} fill="white"/>', title, *shapes, "</svg>", ""])


def main(names: list[str]) -> None:
    known = {measure.__name__: measure for measure in MEASURES}
    if unknown := set(names) - {*known, "fission"}:
        sys.exit(f"there is no measure {', '.join(sorted(unknown))}; there are {', '.join(known)} and fission")
    if not {0, 1} <= os.sched_getaffinity(0):
        sys.exit("cores 0 and 1 are needed")
    results: dict[str, list[Result]] = {}
    for name in filter(known.__contains__, names or known):
        with closing(Rig()) as rig:
            for result in known[name](rig):
                print(row(result), flush=True)
                results.setdefault(name, []).append(result)
    if (on_cluster := results.pop("cluster", None)) and "TAPLINE_BENCH_FUNCTIONS" not in os.environ:
        write_table("At 10,000 functions", on_cluster)
    if beside_greedy := results.pop("greedy", None):
        write_table("A quiet function", beside_greedy)
    if not names:
        others = [result for measure in results.values() for result in measure]
        write_table("Measure", others)
        PLOT.write_text(plot(others))
    if not names or "fission" in names:
        side_by_side.write_table(PAGE)


main(sys.argv[1:])
