"""Reads the table of compare.py, and writes the chart of docs/performance.md as SVG.

    benches/peers/run "| normal equations" "| faer" | python3 benches/peers/chart.py >docs/performance.svg
"""

import math
import sys

SHAPES = ["1,000×50", "1,000,000×20", "100,000×100", "20,000×500", "500×20,000", "5,000×2,000"]
PEERS = {
    "normal equations": ("SciPy", "#0072b2"),
    "faer": ("faer", "#009e73"),
}
LEFT, UNIT, BAR, GAP = 110, 120, 12, 10


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def rectangle(x, y, width, colour):
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def main():
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in sys.stdin]
    ratios = {(row[0], row[1]): float(row[4]) for row in rows if len(row) > 4 and row[0] in SHAPES and row[1] in PEERS}
    ticks = math.ceil(max(ratios.values()))
    parts, y = [text(LEFT, 18, "Time of the normal equations over that of tikhonov_solve, on well-conditioned data")], 56
    for k, (name, colour) in enumerate(PEERS.values()):
        parts += [rectangle(LEFT + 150 * k, 30, BAR, colour), text(LEFT + 150 * k + 18, 40, name)]
    for shape in SHAPES:
        bars = [(ratios[shape, peer], colour) for peer, (_, colour) in PEERS.items() if (shape, peer) in ratios]
        parts.append(text(LEFT - 8, y + BAR * len(bars) // 2 + 4, shape, "end"))
        for ratio, colour in bars:
            parts += [rectangle(LEFT, y, UNIT * ratio, colour), text(LEFT + UNIT * ratio + 4, y + BAR - 2, f"{ratio:.1f}")]
            y += BAR
        y += GAP
    parts.insert(0, f'<path d="M{LEFT + UNIT} 50V{y}" stroke="#888" stroke-dasharray="4"/>')
    parts += [text(LEFT + UNIT * tick, y + 14, tick, "middle") for tick in range(ticks + 1)]
    size = f'width="{LEFT + UNIT * max(ticks, 4) + 50}" height="{y + 24}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
