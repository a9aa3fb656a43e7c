"""A bar chart of pods per second: python -m benchmarks.chart results.json > chart.svg"""

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.contenders import Berth
from benchmarks.report import RATE, Results, figure_of, number, ratio_of
from benchmarks.workloads import CEILING, KUBE, WORKLOADS

COLOURS = {Berth.name: "#1f6feb", KUBE: "#9aa4af"}
WIDTH, LEFT, PLOT_WIDTH, TOP = 760, 200, 460, 84
BAR, ROW = 16, 46


def chart(results: Results) -> str:
    rates = {name: {who: figure_of(results, name, who, RATE) for who in COLOURS} for name in WORKLOADS}
    rates = {name: pair for name, pair in rates.items() if any(pair.values())}
    ceiling = figure_of(results, CEILING, CEILING, RATE)
    scale = PLOT_WIDTH / max([ceiling or 1, *(rate or 0 for pair in rates.values() for rate in pair.values())])
    bottom = TOP + ROW * len(rates)
    title = f"Pods bound per second: {results['nodes']:,} nodes, {results['pods']:,} pods"
    parts = [
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',  # Readable on a dark page too.
        _text(16, 28, title, 'font-size="16" font-weight="600"'),
    ]
    for index, (label, colour) in enumerate(zip(("Berth", KUBE), COLOURS.values(), strict=True)):
        parts += [_bar(LEFT + 80 * index, 46, BAR, colour), _text(LEFT + 80 * index + 22, 59, label)]
    if ceiling:
        x = LEFT + ceiling * scale
        parts.append(f'<path d="M{x:.1f} {TOP - 12}V{bottom}" stroke="#57606a" stroke-dasharray="4 4"/>')
        parts.append(_text(x, bottom + 16, f"the API server's ceiling: {number(ceiling)}", 'text-anchor="end"'))
    for row, (name, pair) in enumerate(rates.items()):
        y = TOP + ROW * row
        parts.append(_text(LEFT - 10, y + BAR + 5, WORKLOADS[name].title, 'text-anchor="end"'))
        ratio = ratio_of(results, name, RATE)
        for index, (who, rate) in enumerate(pair.items()):
            if rate:
                label = number(rate) + (f" ({ratio:.1f}x)" if ratio and who == Berth.name else "")
                top = y + index * (BAR + 1)
                parts += [_bar(LEFT, top, rate * scale, COLOURS[who]), _text(LEFT + rate * scale + 6, top + 13, label)]
    parts.append(_text(16, bottom + 40, results["machine"], 'font-size="11" fill="#57606a"'))
    frame = f'viewBox="0 0 {WIDTH} {bottom + 54}" width="{WIDTH}" role="img" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="a file written by python -m benchmarks --json")
    path = parser.parse_args().results
    try:
        print(chart(json.loads(path.read_text())), end="")
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(2, f"cannot read benchmark results from {path}: {error!r}\n")
