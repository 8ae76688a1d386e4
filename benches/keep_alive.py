"""Replays a trace through the ledger with fixed and learned keep-alive, and writes the table and the plot."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rig import BINARY

PAGE = Path("docs/scaling.md")
PLOT = Path("docs/keep-alive.svg")
FIXED_MINUTES = (2, 5, 10, 20)
COST_MINUTES = (10, 20, 40, 60, 100, 240)
BISECTIONS = 6
CASES = {
    "One pod for each function": ["--concurrency=1"],
    "The same, with each minute's calls placed at random": ["--concurrency=1", "--seed=1"],
    "As many pods as needed": [],
}


@dataclass(frozen=True)
class Point:
    minutes: float
    cold_starts: int
    starts: int
    idle_hours: float


def replay(arguments: list[str], minutes: float, is_learned: bool) -> Point:
    time = f"{round(minutes * 60)}s"
    policy = ["--keep-alive=learned", f"--cold-start-cost={time}"] if is_learned else [f"--idle-timeout={time}"]
    totals = json.loads(subprocess.check_output([BINARY, "replay", *arguments, *policy]))
    return Point(minutes, totals["coldStarts"], totals["starts"], totals["idleSeconds"] / 3600)


def learned_within(arguments: list[str], idle_hours: float) -> Point:
    """Searches for the highest cost at which pods are idle for no longer than this."""
    low = float(COST_MINUTES[0])
    high = float(COST_MINUTES[-1])
    best = None
    for _ in range(BISECTIONS):
        point = replay(arguments, round((low * high) ** 0.5), True)
        if point.idle_hours <= idle_hours:
            best = point
            low = point.minutes
        else:
            high = point.minutes
    return best or replay(arguments, low, True)


def row(name: str, arguments: list[str]) -> str:
    fixed = replay(arguments, 10, False)
    learned = learned_within(arguments, fixed.idle_hours)
    cells = [f"{it.cold_starts:,} in {it.starts:,} starts; {it.idle_hours:,.0f} h idle" for it in (fixed, learned)]
    ratio = fixed.cold_starts / max(learned.cold_starts, 1)
    line = f"| {name} | {cells[0]} | {cells[1]} | {learned.minutes:.0f}m | {ratio:.2f}x |"
    print(line, flush=True)
    return line


def ticks(most: float) -> range:
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    return range(0, int(most) + 1, next(step for step in steps if most / step < 8))


def plot(curves: dict[str, list[Point]]) -> str:
    points = [point for curve in curves.values() for point in curve]
    most_hours = max(1, *(point.idle_hours for point in points)) * 1.1
    most_starts = max(1, *(point.cold_starts for point in points)) * 1.1

    def place(hours: float, starts: float) -> tuple[int, int]:
        return round(70 + 640 * hours / most_hours), round(370 - 340 * starts / most_starts)

    shapes = ['<path d="M70 30V370H710" fill="none" stroke="black"/>']
    shapes.append('<text x="390" y="408" text-anchor="middle">Idle pod-hours</text>')
    shapes.append('<text x="10" y="20">Cold starts</text>')
    for hours in ticks(most_hours):
        shapes.append(f'<text x="{place(hours, 0)[0]}" y="388" text-anchor="middle">{hours:,}</text>')
    for starts in ticks(most_starts):
        shapes.append(f'<text x="62" y="{place(0, starts)[1] + 4}" text-anchor="end">{starts:,}</text>')
    for number, (name, curve) in enumerate(curves.items()):
        colour = ("#c8553d", "#4c86a8")[number]
        places = [place(point.idle_hours, point.cold_starts) for point in curve]
        line = " ".join(f"{x},{y}" for x, y in places)
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes.append(f'<text x="90" y="{330 + 18 * number}" fill="{colour}">{name}</text>')
        for point, (x, y) in zip(curve, places):
            shapes.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>')
            shapes.append(f'<text x="{x + 5}" y="{y - 7}" fill="{colour}">{point.minutes:.0f}m</text>')
    size = 'width="740" height="420"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>", ""])


def main(files: list[str]) -> None:
    if not 1 <= len(files) <= 2:
        sys.exit("usage: benches/run keep-alive CALLS.csv [RUN_TIMES.csv]")
    rows = [row(name, [*files, *flags]) for name, flags in CASES.items()]
    one_pod = [*files, "--concurrency=1"]
    fixed = [replay(one_pod, minutes, False) for minutes in FIXED_MINUTES]
    learned = [replay(one_pod, minutes, True) for minutes in COST_MINUTES]
    PLOT.write_text(plot({"Fixed, by idle timeout": fixed, "Learned, by --cold-start-cost": learned}))
    head = "| Replay | Cold starts, fixed 10 minutes | Learned | At a cost of | Fewer by |\n|---|---|---|---|---|\n"
    PAGE.write_text(re.sub(r"\| Replay \|.*?\n\n", head + "\n".join(rows) + "\n\n", PAGE.read_text(), flags=re.DOTALL))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as failed:
        # Tapline has said what is wrong.
        sys.exit(failed.returncode)
