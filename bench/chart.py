"""Draws the medians as bars, one panel a workload."""


def draw(panels: dict[str, dict[str, float]]) -> str:
    shapes, y = [], 8
    for title, rates in panels.items():
        y += 24
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">URLs a second: {title}</text>')
        y += 8
        for name, rate in sorted(rates.items(), key=lambda pair: -pair[1]):
            width = 440 * rate / max(rates.values())
            colour = "#2f6f52" if name.startswith("Leveret") else "#a9b3ad"
            shapes.append(f'<text x="128" y="{y + 13}" text-anchor="end">{name}</text>')
            shapes.append(f'<rect x="136" y="{y}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{width + 143:.0f}" y="{y + 13}">{rate:,.0f}</text>')
            y += 22
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 650 {y + 12}" width="650" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="13">', '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
