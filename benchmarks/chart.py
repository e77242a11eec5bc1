"""Draw docs/images/speed.svg from the first table of docs/performance.md."""

import re
from itertools import takewhile
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PANELS = {
    "CPU per round, 300 rounds": "CPU per round in a long session, ms (lower is better)",
    "Rounds/s, 200 sessions": "Rounds a second, 200 sessions (higher is better)",
}
LEFT, PANEL, BAR, ROW, TOP = 190, 340, 270, 24, 40


def table() -> list[dict[str, str]]:
    lines = (DOCS / "performance.md").read_text("utf-8").splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("|"))
    header, _, *rows = [
        [re.sub(r"[*`]", "", cell).strip() for cell in line.strip("|").split("|")]
        for line in takewhile(lambda line: line.startswith("|"), lines[start:])
    ]
    named = [dict(zip(["name", *header[1:]], row, strict=True)) for row in rows]
    return [row for row in named if not row["name"].startswith(("Floor", "Against"))]


def draw(rows: list[dict[str, str]]) -> str:
    width, height = LEFT + PANEL * len(PANELS), TOP + ROW * len(rows) + 10
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>']
    for n, row in enumerate(rows):
        y = TOP + ROW * n + 13
        parts.append(f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{row["name"]}</text>')
    for panel, (column, title) in enumerate(PANELS.items()):
        x, figures = LEFT + PANEL * panel, [row[column].split()[0] for row in rows]
        values = [float(figure.replace(",", "").replace("n/a", "0")) for figure in figures]
        parts.append(f'<text x="{x}" y="24" font-size="12" font-weight="bold">{title}</text>')
        for n, (figure, value) in enumerate(zip(figures, values, strict=True)):
            y, length = TOP + ROW * n, round(BAR * value / max(values))
            colour = "#a8b0ba" if n else "#1f6feb"
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="17" fill="{colour}"/>')
            parts.append(f'<text x="{x + length + 6}" y="{y + 13}">{figure}</text>')
    style = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "images/speed.svg").write_text(draw(table()), "utf-8")
