"""Draws pairs of shares of the peak as bars."""

from html import escape

LEFT, TOP, LENGTH, BAR, ROW = 130, 60, 480, 16, 46
SIDES = [("hptrain, two workers", "#1f6fb2"), ("PyTorch's best", "#9aa3ab")]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{color}"/>'
    )


def draw(shares: dict[str, tuple[float, float]]) -> str:
    """An SVG file."""
    bottom = TOP + ROW * len(shares)
    width, height = LEFT + LENGTH + 30, bottom + 28
    parts = [box(0, 0, width, height, "white"), text(LEFT, 20, "Share of the cores' FMA peak")]
    for side, (name, color) in enumerate(SIDES):
        parts += [box(LEFT + 190 * side, 32, 12, 12, color), text(LEFT + 190 * side + 18, 43, name)]
    for percent in range(0, 101, 25):
        x = LEFT + LENGTH * percent / 100
        parts += [box(x, TOP - 6, 1, bottom - TOP + 6, "#e0e3e6")]
        parts += [text(x, bottom + 16, f"{percent}%", "middle")]
    for row, (name, pair) in enumerate(shares.items()):
        parts += [text(LEFT - 8, TOP + ROW * row + BAR + 5, name, "end")]
        for side, share in enumerate(pair):
            y = TOP + ROW * row + (BAR + 1) * side
            parts += [box(LEFT, y, LENGTH * share, BAR, SIDES[side][1])]
            parts += [text(LEFT + LENGTH * share + 5, y + BAR - 3, f"{share:.0%}")]
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
