"""A report as HTML: the source, with a heat bar, figures and findings beside its lines."""

from collections.abc import Iterator, Mapping, Sequence

from pygments.lexers import CudaLexer
from pygments.token import Token

from warplens.notebook import markup
from warplens.notebook.draw import palette
from warplens.notebook.markup import (
    BAD,
    GOOD,
    WARNING,
    Html,
    bold,
    cell,
    join,
    line,
    note,
    quiet,
    row,
)
from warplens.report import SECTOR_BYTES, Counts, Finding, Kind, Report, local_requests, shown_lines
from warplens.source import Source
from warplens.wording import counted, shape_text

_VERBS = {"load": "read", "store": "write", "atomic": "atomic"}
_BAR = 10  # characters
_LOCAL_SECTORS = 4  # the least that a full warp's request for words takes
_LONGEST_LINE, _LONGEST_OUTPUT = 300, 5000
_SYNTAX = {
    Token.Comment.Preproc: "meta",
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Number: "number",
}


def report_html(report: Report) -> Html:
    verdict = note(GOOD, "No faults found.") if not report.findings else ""
    return join(
        line(bold(f"X-ray of {report.kernel}"), quiet(launch_of(report))), verdict, details(report)
    )


def launch_of(report: Report) -> str:
    return f": a grid of {shape_text(report.grid)}, blocks of {shape_text(report.block)} threads"


def details(report: Report) -> Html:
    """All of a report but its heading."""
    caveats = [*report.notices]
    if report.estimated:
        caveats.append(
            f"Counts are estimated from {counted(report.blocks_run, 'block')}; "
            "only those were checked."
        )
    if not report.finished:
        caveats.append("The run was cut short, so the counts are partial.")
    printed = report.output
    if len(printed) > _LONGEST_OUTPUT:
        printed = printed[:_LONGEST_OUTPUT] + "…"
    return join(
        *(note(WARNING, caveat) for caveat in caveats),
        listing(report.source, report.findings, report.advice, report.by_line),
        _arrays(report),
        line(quiet("Out-of-bounds accesses are left out of these counts."))
        if any(finding.kind == Kind.OUT_OF_BOUNDS for finding in report.findings)
        and report.by_array
        else "",
        join(line(bold("Printed")), markup.code(printed)) if printed else "",
    )


def finding_html(finding: Finding, colour: str = BAD) -> Html:
    heading = f"✗ {finding.title}: " if colour == BAD else f"Advice ({finding.title.lower()}): "
    advice = markup.advice(finding.suggestion)
    return note(colour, bold(heading), markup.prose(finding.message), advice)


def listing(
    source: str,
    findings: Sequence[Finding],
    advice: Sequence[Finding] = (),
    by_line: Mapping[int, Counts] | None = None,
) -> Html:
    """The source, with each finding beneath the last of its lines."""
    texts, by_line = highlighted(source), by_line or {}
    remarks: dict[int, list[Html]] = {}
    for listed, colour in ((findings, BAD), (advice, WARNING)):
        for finding in listed:
            last = max((number for number in finding.lines if number in texts), default=0)
            remarks.setdefault(last, []).append(finding_html(finding, colour))
    blamed = {number for finding in findings for number in finding.lines}
    notable = (
        blamed | remarks.keys() | {n for n, counts in by_line.items() if any(_figures(counts))}
    )
    hottest = max((sum(_heat(counts)) for counts in by_line.values()), default=0)

    plain = source.split("\n")
    rows, files = [], Source.of(source)
    for number in shown_lines(max(texts, default=0), notable, files):
        if number is None:
            rows.append(row(cell(quiet("⋮"), align="right"), cell(span=2)))
        if number not in texts:
            continue
        text, counts = texts[number], by_line.get(number, {})
        own = files.location(number + 1).line - 1 or ""
        rows.append(
            row(
                cell(
                    bold("✗\N{NO-BREAK SPACE}", own) if number in blamed else quiet(own),
                    align="right",
                ),
                cell(_heat_bar(counts, hottest), align="right"),
                cell(markup.code(text), _beneath(plain[number - 1], counts)),
                style=markup.wash(BAD, 0.15) if number in blamed else "background:none",
            )
        )
        rows += [row(cell(span=2), cell(*remarks[number]))] if number in remarks else []
    # The root cause need not be the first finding down the page.
    root = findings[0] if len(findings) > 1 and findings[0].lines else None
    first = []
    if root:
        under = max(root.lines)
        is_alone = all(max(other.lines, default=0) != under for other in findings[1:])
        which = f"the {'one' if is_alone else 'first one'} under line {files.name(under)}"
        first = [note(BAD, f"{len(findings)} faults. Start with {which}.")]
    uses_shared = any(counts.get("shared_wavefronts") for counts in by_line.values())
    uses_local = any(map(local_requests, by_line.values()))
    key = quiet(
        f"A bar is a line's sectors{' and wavefronts' * uses_shared}: ",
        markup.bar((2, palette.BLUE, "█")),
        " needed, ",
        markup.bar((2, palette.ORANGE, "░")),
        " wasted",
        join(
            ", ",
            markup.bar((2, palette.PINK, "▒")),
            f" local memory, at {_LOCAL_SECTORS} per request",
        )
        if uses_local
        else "",
        ".",
    )
    return join(
        *first,
        *remarks.get(0, []),
        markup.grid(*rows),
        line(markup.tag("small", key)) if hottest else "",
    )


def highlighted(source: str) -> dict[int, Html]:
    """The lines by number, without the blank ones at either end."""
    pieces: list[list[object]] = [[]]
    clipped = "\n".join(text[:_LONGEST_LINE] for text in source.rstrip().split("\n"))
    for _, kind, value in CudaLexer().get_tokens_unprocessed(clipped + "\n"):
        role = next((role for token, role in _SYNTAX.items() if kind in token), None)
        for place, text in enumerate(value.split("\n")):
            pieces += [[]] if place else []
            style = f"color:var(--jp-mirror-editor-{role}-color)"
            pieces[-1].append(markup.tag("span", text, style=style) if role and text else text)
    first = clipped[: len(clipped) - len(clipped.lstrip())].count("\n")
    return {number: join(*parts) for number, parts in enumerate(pieces[:-1], 1) if number > first}


def _heat(counts: Counts) -> tuple[float, float, float]:
    """A line's sectors and wavefronts: needed, wasted, and spent on local memory."""
    moved, used = (
        sum(counts.get(f"global_{verb}_bytes_{what}", 0) for verb in _VERBS)
        for what in ("moved", "used")
    )
    conflicts = counts.get("shared_conflicts", 0)
    needed = used / SECTOR_BYTES + counts.get("shared_wavefronts", 0) - conflicts
    return (
        needed,
        (moved - used) / SECTOR_BYTES + conflicts,
        _LOCAL_SECTORS * local_requests(counts),
    )


def _heat_bar(counts: Counts, hottest: float) -> Html:
    needed, wasted, local = _heat(counts)
    total = needed + wasted + local
    if not total:
        return Html()
    length = max(1, round(_BAR * total / hottest))
    # On a short bar a part would round away.
    waste = max(round(length * wasted / total), wasted >= 0.2 * total)
    spilled = max(round(length * local / total), local > 0)
    return markup.bar(
        (max(length - waste - spilled, 1) if needed else 0, palette.BLUE, "█"),
        (waste, palette.ORANGE, "░"),
        (spilled, palette.PINK, "▒"),
    )


def _beneath(text: str, counts: Counts) -> Html:
    """A line's figures, under the start of its code."""
    phrases = [part for phrase in _figures(counts) for part in (" · ", phrase)][1:]
    indent = min(len(text.expandtabs(4)) - len(text.expandtabs(4).lstrip()), 24)
    style = (
        f"margin:0 0 3px {indent * 7.2:.0f}px;padding:0 "
        f"5px;width:fit-content;{markup.wash(palette.SKY, 0.18)}"
    )
    return markup.tag("div", "↳ ", *phrases, style=style) if phrases else Html()


def _figures(counts: Counts) -> Iterator[Html]:
    for action, noun in _VERBS.items():
        if requests := counts.get(f"global_{action}_requests"):
            each = counts.get(f"global_{action}_sectors", 0) / requests
            elements = counts.get(f"global_{action}_elements", 0)
            yield join(
                f"{counted(elements, noun)}, ",
                bold(f"{each:.3g}"),
                f" sector{'s' * (each != 1)} per request",
            )
    if wavefronts := counts.get("shared_wavefronts"):
        conflicts = counts.get("shared_conflicts", 0)
        yield join(
            f"{counted(wavefronts, 'wavefront')}, ",
            bold(counted(conflicts, "conflict")) if conflicts else "no conflicts",
        )
    if local := local_requests(counts):
        yield join(f"{counted(local, 'request')} to local memory")
    if divergent := counts.get("divergent_branches"):
        yield join(f"{divergent:,} of {counts['branches']:,} branches diverge")
    if flops := counts.get("flops"):
        yield join(f"{flops:,} FLOP")


def _arrays(report: Report) -> Html:
    globals_, shared = [], []
    for name, counts in report.by_array.items():
        for action, noun in _VERBS.items():
            elements, requests, sectors, used = (
                counts.get(f"global_{action}_{what}", 0)
                for what in ("elements", "requests", "sectors", "bytes_used")
            )
            if sectors:
                share = f"{used / (sectors * SECTOR_BYTES):.0%}"
                globals_.append(
                    (name, f"{noun}s", f"{elements:,}", f"{requests:,}", f"{sectors:,}", share)
                )
        if counts.get("shared_wavefronts"):
            keys = "load_elements", "store_elements", "wavefronts", "conflicts"
            shared.append((name, *(f"{counts.get(f'shared_{key}', 0):,}" for key in keys)))
    tables = [
        markup.table(headings, rows, words)
        for headings, rows, words in (
            (("Global", "", "Elements", "Requests", "Sectors", "Bytes used"), globals_, 2),
            (("Shared", "Reads", "Writes", "Wavefronts", "Conflicts"), shared, 1),
        )
        if rows
    ]
    totals = report.totals
    summary = [f"{totals['flops']:,} FLOP, {report.intensity:.3g} FLOP/byte"] * bool(
        totals["flops"]
    )
    if totals["instructions"]:
        summary.append(
            f"{totals['active_lanes'] / totals['instructions']:.1f} of 32 lanes active on average"
        )
    layout = "display:flex;flex-wrap:wrap;gap:0 32px;align-items:flex-start"
    return join(markup.tag("div", *tables, style=layout), line(quiet("; ".join(summary))))
