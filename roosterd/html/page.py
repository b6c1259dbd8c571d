"""An HTML page and its parts other than charts. The page loads nothing and runs no script."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NewType

from roosterd.core.enums.machines import State

Html = NewType("Html", str)

# A tone is one of these colours (light, dark), or a machine's state.
_COLOURS = {
    "green": ("#1a8f5a", "#3fbf83"),
    "lime": ("#a3d9b5", "#2c6b4b"),
    "blue": ("#2f6fd0", "#6aa1f2"),
    "cyan": ("#35b5d6", "#45c4e4"),
    "amber": ("#e39b17", "#f0b23e"),
    "red": ("#d1352b", "#f2685e"),
    "purple": ("#9256c9", "#b98be6"),
    "grey": ("#dfe3e8", "#333a44"),
    "ink": ("#1c232b", "#e6eaef"),
}
_STATES = {
    State.UP: "green",
    State.ASLEEP: "grey",
    State.QUEUED: "blue",
    State.WAKING: "cyan",
    State.BACKOFF: "amber",
    State.QUARANTINED: "red",
    State.MISSING: "purple",
}
TONES: dict[str, str] = {name: name for name in _COLOURS} | {str(s): c for s, c in _STATES.items()}

_LIGHT, _DARK = ("".join(f"--{n}:{pair[i]};" for n, pair in _COLOURS.items()) for i in (0, 1))
_STYLE = f"""
:root{{color-scheme:light dark;--paper:#fff;--soft:#5b6673;--rule:#e3e7ec;{_LIGHT}}}
@media(prefers-color-scheme:dark){{:root{{--paper:#14181d;--soft:#9aa5b1;--rule:#2a3039;{_DARK}}}}}
body{{margin:0 auto;padding:2rem 1.5rem;max-width:68rem;background:var(--paper);color:var(--ink);
font:15px/1.5 system-ui,sans-serif;overflow-wrap:anywhere}}
h1{{font-size:1.6rem;margin:0}}h2{{font-size:1.1rem;margin:2rem 0 .4rem}}
p{{color:var(--soft);margin:.3rem 0}}
dl{{display:flex;flex-wrap:wrap;gap:.75rem;margin:1.5rem 0}}
dl div{{flex:1 1 auto;min-width:6rem;border:1px solid var(--rule);border-radius:8px;
padding:.6rem .9rem}}
dt{{color:var(--soft);font-size:.85rem}}dd{{margin:0;font-size:1.45rem;font-weight:600}}
table{{border-collapse:collapse;font-variant-numeric:tabular-nums}}
th,td{{overflow-wrap:break-word;text-align:left;padding:.25rem 1.5rem .25rem 0;
border-bottom:1px solid var(--rule)}}
figure{{margin:0}}svg{{display:block;width:100%;height:auto}}
svg text{{fill:var(--soft);font-size:12px}}svg .rule{{stroke:var(--rule)}}
svg rect,svg circle,.area{{fill:var(--c)}}svg circle{{stroke:var(--paper)}}
.line{{fill:none;stroke:var(--c);stroke-width:2;stroke-linejoin:round}}
svg .probe{{fill:var(--ink);opacity:0}}svg .probe:hover{{opacity:.12}}
.top{{position:sticky;top:0;background:var(--paper)}}
.legend{{display:flex;flex-wrap:wrap;gap:.2rem 1.1rem;font-size:.85rem;margin:.3rem 0}}
.legend i{{display:inline-block;width:.8em;height:.8em;margin-right:.4em;background:var(--c)}}
.legend .dot{{border-radius:50%}}
{"".join(f".{name}{{--c:var(--{name})}}" for name in _COLOURS)}
"""


def page(title: str, *parts: Html) -> str:
    """Returns a whole document, which must be written as UTF-8."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{text(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{text(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )


def text(value: object) -> Html:
    plain = str(value)
    if not plain.isprintable():
        plain = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in plain)
    return Html(escape(plain))


def heading(words: str) -> Html:
    return Html(f"<h2>{text(words)}</h2>")


def paragraph(words: str) -> Html:
    return Html(f"<p>{text(words)}</p>")


def figures(pairs: Iterable[tuple[str, object]]) -> Html:
    """Returns a row of headline numbers, each with its label."""
    tiles = (f"<div><dt>{text(label)}</dt><dd>{text(value)}</dd></div>" for label, value in pairs)
    return Html(f"<dl>{''.join(tiles)}</dl>")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = "".join(f"<th>{text(header)}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{text(c)}</td>' for c in row)}</tr>" for row in rows)
    return Html(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")


def legend(boxes: Iterable[tuple[str, str]], dots: Iterable[tuple[str, str]] = ()) -> Html:
    """Returns a chart's legend. Each box and each dot is a label and a tone."""
    keys = (
        f'<span><i class="{shape} {TONES[tone]}"></i>{text(label)}</span>'
        for shape, pairs in (("box", boxes), ("dot", dots))
        for label, tone in pairs
    )
    return Html(f'<div class="legend">{"".join(keys)}</div>')
