"""Tables as text that is not quite CSV: Markdown, columns parted by spaces, and R's, with row names.

Each is rewritten line for line as CSV, so that messages can still name a line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from ...core.errors import UserError
from ...core.tables import SEPARATORS, split_line
from ..units import quantity

ROW_NAMES = "row"
# A first column that counts further than this is unlikely to be a setting, such as threads.
MAX_SETTINGS = 8
_RULE = re.compile(r"[\s|:+=-]*[-=]{3}[\s|:+=-]*")
_MARKDOWN_RULE = re.compile(r"\s*\|?( ?:?-+:? ?[|+])+( ?:?-+:? ?)?\s*")
_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|\S+')
_BRACKETED = re.compile(r"[(\[].*[)\]]:?")


def joined(cells: Iterable[str], separator: str = "\t") -> str:
    csv.writer(line := io.StringIO(), delimiter=separator).writerow(cells)
    return line.getvalue()


def rewritten(path: Path, top: Sequence[str], lines: Iterator[str]) -> Iterator[str] | None:
    """`top` is the first of `lines`. None if it needs no rewriting."""
    for start, (header, rule) in enumerate(pairwise(top)):
        if len(rule) > 2**16:
            return None
        if "|" in header and "-" in rule and _MARKDOWN_RULE.fullmatch(rule):
            return _markdown(lines, start)
        if re.fullmatch(r"-+( +-+)+\s*", rule) and header.strip():
            return _fixed_width(lines, start, rule)
    for separator in SEPARATORS:
        if (start := _header_without_row_names(path, top, separator)) is not None:
            return (f"{ROW_NAMES}{separator}{line}" if i == start else line for i, line in enumerate(lines))
    if found := _spaced_header(top):
        return _spaced(path, lines, *found)
    return None


def _markdown(lines: Iterator[str], start: int) -> Iterator[str]:
    for i, line in enumerate(lines):
        if i < start or "|" not in line or _MARKDOWN_RULE.fullmatch(line):
            yield "\n"
        else:
            cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
            yield joined(cell.strip().strip("`*").replace("\\|", "|") for cell in cells)


def _fixed_width(lines: Iterator[str], start: int, rule: str) -> Iterator[str]:
    """A run of dashes under each title shows where its column begins, as in sacct's usual output."""
    edges = [*(match.start() for match in re.finditer("-+", rule)), None]
    for i, line in enumerate(lines):
        skipped = i < start or not line.strip("- \r\n")
        yield "\n" if skipped else joined(line[a:b].strip() for a, b in pairwise(edges))


def _is_remark(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "```")) or bool(_RULE.fullmatch(line[:200]))


def _has_number(cells: Iterable[str]) -> bool:
    return any(map(quantity, cells))


def _body(rows: dict[int, list[str]]) -> tuple[int, int] | None:
    """Of lines' cells: the commonest width of those with numbers, and the first of these."""
    numeric = {i: len(row) for i, row in rows.items() if _has_number(row)}
    if not numeric:
        return None
    width = Counter(reversed(numeric.values())).most_common(1)[0][0]
    return (width, next(i for i in numeric if numeric[i] == width)) if width > 1 else None


def _are_row_names(header: str, lines: Sequence[str], firsts: Sequence[str]) -> bool:
    """R quotes them, or else they count the rows."""
    if len(set(firsts)) < len(firsts):
        return False
    quoted = all(line.lstrip().startswith('"') for line in (header, *lines)) and header.rstrip().endswith('"')
    return quoted or firsts == [str(i + 1) for i in range(len(firsts))]


def _header_without_row_names(path: Path, top: Sequence[str], separator: str) -> int | None:
    rows = {i: split_line(line, separator) for i, line in enumerate(top) if not _is_remark(line)}
    rows = {i: row for i, row in rows.items() if any(row)}
    if not (body := _body(rows)) or body[1] == min(rows):
        return None
    width, first = body
    start = max(i for i in rows if i < first)
    data = [i for i in rows if i >= first and len(rows[i]) == width]
    if len(rows[start]) != width - 1:
        return None
    unquoted = re.sub(r'"[^"]*"', "", top[start])
    if any(other in unquoted for other in SEPARATORS if other != separator):
        return None
    # In unquoted rows with one comma too many, that may be a decimal comma.
    if '"' not in top[start] and (separator == "," or width < 3):
        return None
    firsts = [rows[i][0] for i in data]
    if not _are_row_names(top[start], [top[i] for i in data], firsts):
        return None
    if any(rows[i][-1] for i in data):
        return start
    # Each row may merely end with a separator, which is likelier unless its first cell counts many rows.
    if len(firsts) > MAX_SETTINGS and firsts[-1] == str(len(firsts)):
        raise UserError(
            f"{path}: each row has one cell more than the header, and its last is empty. If the first is a"
            " row name, as R writes them, give that column a title; if not, remove each row's last separator"
        )
    return None


def _words(line: str) -> list[str]:
    words = _WORD.findall(line)
    return [word[1:-1].replace('\\"', '"') if word[0] == word[-1] == '"' else word for word in words]


def _titles(line: str) -> list[str]:
    """A unit in brackets belongs to the title before it."""
    titles: list[str] = []
    for word in _words(line.lstrip(" \t#")):
        if titles and _BRACKETED.fullmatch(word):
            titles[-1] += f" {word.removesuffix(':')}"
        else:
            titles.append(word)
    return titles


def _spaced_header(top: Sequence[str]) -> tuple[int, list[str]] | None:
    """Its line and its titles. It is the nearest line above the numbers that has a title for each."""
    rows = {i: _words(line) for i, line in enumerate(top) if not _is_remark(line)}
    if not (body := _body(rows)):
        return None
    width, first = body
    data = [i for i in rows if i >= first and len(rows[i]) == width]
    for start in reversed(range(first)):
        line = top[start].strip()
        unquoted = re.sub(r'"[^"]*"', "", line)
        if re.search(r"[,;|]|(?<!\t)\t(?!\t)", unquoted) and "\t\t" not in unquoted:
            if (
                not line.startswith("#")
                or len(split_line(top[first], "\t")) == len(split_line(line, "\t")) > 1
            ):
                return None
            continue
        # Titles of several words are parted by more than one space.
        wide = [title.removesuffix(":") for title in re.split(r"\s{2,}", line.lstrip("# \t"))]
        for titles in (_titles(line), wide):
            if len(titles) == width and not _RULE.fullmatch(line[:200]):
                return start, titles
        names = _are_row_names(line, [top[i] for i in data], [rows[i][0] for i in data])
        if len(_titles(line)) == width - 1 > 1 and names and not _is_remark(line):
            return start, [ROW_NAMES, *_titles(line)]
        if not _is_remark(line):
            return None
    return None


def _spaced(path: Path, lines: Iterator[str], start: int, titles: list[str]) -> Iterator[str]:
    yield from ["\n"] * start
    yield joined(titles)
    for number, line in enumerate(islice(lines, start + 1, None), start + 2):
        words = [] if _is_remark(line) else _words(line.partition(" # ")[0])
        if words and len(words) != len(titles) and words != titles[1:]:
            raise UserError(
                f"{path}, line {number}: it has {len(words)} cells between spaces, and the header has"
                f" {len(titles)}; write NA for an empty cell, and quote any with a space"
            )
        yield joined(words) if len(words) == len(titles) else "\n"
