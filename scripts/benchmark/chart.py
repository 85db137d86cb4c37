"""The README's chart, in colours that read on light and dark pages."""

LABELS = {
    "pbqueue-tuned": "pbqueue, prefetch=2000",
    "pbqueue": "pbqueue, defaults",
    "pbqueue-sync": "pbqueue, sync handler",
    "blitzq": "BlitzQ, tuned",
    "blitzq-32": "BlitzQ, 32 in flight",
    "graphile": "Graphile Worker (Node), tuned",
    "pgqueuer": "PGQueuer, tuned",
    "pgqueuer-32": "PGQueuer, 32 in flight",
    "dramatiq": "Dramatiq, 32 threads",
}
ROW, LEFT, LONGEST = 28, 220, 340


def bars(rates):
    ranked = sorted(rates.items(), key=lambda pair: -pair[1])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{ROW * (len(rates) + 1) + 6}"'
        ' font-family="system-ui, sans-serif" font-size="14" fill="#768390">',
        f'<text x="{LEFT}" y="18" font-weight="600">Tasks drained a second by one worker</text>',
    ]
    for place, (name, rate) in enumerate(ranked, 1):
        top, width = ROW * place + 4, round(LONGEST * rate / ranked[0][1])
        colour = "#2f81f7" if name.startswith("pbqueue") else "#8b949e"
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 15}" text-anchor="end">{LABELS[name]}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{width}" height="20" rx="3" fill="{colour}"/>',
            f'<text x="{LEFT + width + 8}" y="{top + 15}">{round(rate, -2):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
