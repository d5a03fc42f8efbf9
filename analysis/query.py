"""Fuzzy queries on a table, such as `(wait/cpu is very high) and (time is high)`. Nothing is ever
`eval`ed."""

import operator
from collections.abc import Mapping
from functools import cache, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from ..core.errors import PointedError, suggest
from ..core.samples import Floats
from ..rules.engine import hedged
from ..rules.grammar import MAX_HEDGES, MAX_NESTING, SHARED_GRAMMAR
from ..rules.model import Input
from .data import Data
from .soft import TERMS, degrees, score

MAX_CHARACTERS = 4000
# Brackets group both conditions and arithmetic, so the grammar has one kind, and the evaluation tells them
# apart.
_GRAMMAR = rf"""
    ?unit: clause | sum
    clause: sum "is"i hedge* (NAME | QUOTED)
    ?sum: product (ADD product)*
    ?product: atom (MULTIPLY atom)*
    ?atom: NAME | QUOTED | UNSIGNED | negative | "(" either ")"
    negative: ADD (NAME | QUOTED | UNSIGNED | "(" either ")")
    ADD: "+" | "-"
    MULTIPLY: "*" | "/"
    NAME: /[^\W\d]\w*/i
    QUOTED: /"[^"]*"|'[^']*'/
    UNSIGNED: /(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?/
    {SHARED_GRAMMAR}
"""
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_QUOTE = 'a name with signs in it goes in quotes, like "cswch/s"'


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="either", parser="lalr", lexer="basic", propagate_positions=True)


def _name(token: Token) -> str:
    return token[1:-1] if token.type == "QUOTED" else str(token)


class Query:
    """A fuzzy question about a table's rows."""

    def __init__(self, text: str) -> None:
        self._text = text
        if len(text) > MAX_CHARACTERS:
            raise self._error(
                MAX_CHARACTERS, f"the query is longer than the limit of {MAX_CHARACTERS:,} characters"
            )
        for at, depth in enumerate(accumulate((c == "(") - (c == ")") for c in text)):
            if depth > MAX_NESTING:
                raise self._error(at, f"brackets nest deeper than the limit of {MAX_NESTING}")
        try:
            self._tree: Any = _parser().parse(text)
        except UnexpectedToken as error:
            ended, wanted = error.token.type == "$END", error.accepts or error.expected
            words = {
                "NAME": "a term such as high" if "VERY" in wanted else "a column",
                "IS": "'is'",
                "RPAR": "')'",
            }
            expected = next((word for kind, word in words.items() if kind in wanted), "'and' or 'or'")
            found = "the end" if ended else f"'{error.token}'"
            raise self._error(
                len(text) if ended else error.token.start_pos or 0, f"expected {expected}, but found {found}"
            ) from None
        except UnexpectedInput as error:
            at = error.pos_in_stream or 0
            raise self._error(
                at, f"'{text[at]}' has no meaning in a query; write it like `time is high`, and {_QUOTE}"
            ) from None
        terms = {id(clause.children[-1]) for clause in Tree("", [self._tree]).find_data("clause")}
        tokens = Tree("", [self._tree]).scan_values(
            lambda token: (
                isinstance(token, Token) and token.type in ("NAME", "QUOTED") and id(token) not in terms
            )
        )
        self.columns = list(dict.fromkeys(map(_name, tokens)))

    def _error(self, at: int | Any, message: str) -> PointedError:
        return PointedError(
            message,
            self._text,
            at if isinstance(at, int) else (at if isinstance(at, Token) else at.meta).start_pos or 0,
        )

    def degrees(self, data: Data, curve: str = "linear", inputs: Mapping[str, Input] = {}) -> Floats:
        """A column that is one of a rule file's `inputs` has that input's terms, in its own units."""
        column = cache(data.numbers)

        def number(node: Any) -> Floats:
            if isinstance(node, Token):
                if node.type == "UNSIGNED":
                    return np.full(len(data), float(node))
                if not data.has(name := _name(node)):
                    raise self._error(node, f"there is no column '{name}'; {suggest(name, data.columns)}")
                return column(name)
            if node.data == "negative":
                return _ARITHMETIC[node.children[0]](0, number(node.children[1]))
            if node.data not in ("sum", "product"):
                raise self._error(node, "this is a condition, where a number is needed; check the brackets")
            value = number(node.children[0])
            for sign, part in zip(node.children[1::2], node.children[2::2], strict=True):
                value = _ARITHMETIC[sign](value, number(part))
            return value

        def truth(node: Any) -> Floats:
            if isinstance(node, Tree) and node.data in ("either", "both"):
                return reduce(np.maximum if node.data == "either" else np.minimum, map(truth, node.children))
            if not isinstance(node, Tree) or node.data != "clause":
                raise self._error(
                    node, "this is a number, where a condition is needed; add `is high` or the like"
                )
            subject, *hedges, last = list[Any](node.children)
            if len(hedges) > MAX_HEDGES:
                raise self._error(
                    hedges[MAX_HEDGES], f"a clause has more than the limit of {MAX_HEDGES} hedges"
                )
            own, values = inputs.get(_name(subject)) if isinstance(subject, Token) else None, number(subject)
            terms = own.terms if own else TERMS
            if (term := next((name for name in terms if name.lower() == _name(last).lower()), None)) is None:
                raise self._error(last, f"'{_name(last)}' is no term; {suggest(_name(last), terms)}")
            placed = np.clip(values, *own.range) if own else score(values, curve)
            # Of a missing value, neither `is high` nor `is not high` holds.
            return np.nan_to_num(
                hedged(
                    degrees(placed, {term: terms[term]})[term],
                    [hedge.children[0].lower() for hedge in hedges],
                )
            )

        with np.errstate(all="ignore"):
            return truth(self._tree)
