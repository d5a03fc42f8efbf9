"""The sentences of the rule language."""

from functools import cache
from itertools import accumulate
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from .model import HEDGE_POWERS, Clause, Join, Rule

MAX_NESTING = 32
MAX_HEDGES = 8
KEYWORDS = frozenset({"if", "then", "and", "or", "is", "with", "not", *HEDGE_POWERS})
NAME_PATTERN = r"[^\W\d][\w-]*"

SHARED_GRAMMAR = rf"""
    ?either: both ("or"i both)*
    ?both: unit ("and"i unit)*
    !hedge: "not"i | {" | ".join(f'"{hedge}"i' for hedge in HEDGE_POWERS)}
    %ignore /\s+/
"""
"""Queries have it too, with a `unit` of their own."""
_GRAMMAR = rf"""
    rule: "if"i either "then"i conclusions ["with"i NUMBER]
    ?unit: clause | "(" either ")"
    clause: NAME "is"i hedge* NAME
    conclusions: conclusion ("and"i conclusion)*
    conclusion: NAME "is"i NAME
    NAME: /{NAME_PATTERN}/i
    NUMBER: /[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?/
    {SHARED_GRAMMAR}
"""
_IN_WORDS = {"NAME": "a name", "NUMBER": "a number", "LPAR": "'('", "RPAR": "')'", "$END": "the end"}


@v_args(inline=True)
class _Build(Transformer[Token, Any]):
    """Makes a rule from its parse tree."""

    def rule(
        self, condition: Clause | Join, conclusions: list[tuple[str, str]], weight: Token | None
    ) -> Rule:
        return Rule(condition, conclusions, float((weight or "1").replace(",", ".")))

    def either(self, *parts: Clause | Join) -> Join:
        return Join("or", parts)

    def both(self, *parts: Clause | Join) -> Join:
        return Join("and", parts)

    def clause(self, name: Token, *words: str) -> Clause:
        if len(words) > MAX_HEDGES + 1:
            raise ValueError(f"a clause has more than the limit of {MAX_HEDGES} hedges")
        return Clause(str(name), str(words[-1]), words[:-1])

    def hedge(self, word: Token) -> str:
        return word.lower()

    def conclusions(self, *pairs: tuple[str, str]) -> list[tuple[str, str]]:
        return list(pairs)

    def conclusion(self, name: Token, term: Token) -> tuple[str, str]:
        return str(name), str(term)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="rule", parser="lalr", lexer="basic", transformer=_Build())


def parse_rule(text: str) -> Rule:
    """Raises ValueError, saying what was expected where."""
    if max(accumulate((c == "(") - (c == ")") for c in text), default=0) > MAX_NESTING:
        raise ValueError(f"brackets nest deeper than the limit of {MAX_NESTING}")
    try:
        return cast(Rule, _parser().parse(text))
    except UnexpectedToken as error:
        wanted = {_IN_WORDS.get(name, f"'{name.lower()}'") for name in error.accepts or error.expected}
        if "a name" in wanted:
            wanted = {"a name"}
        found = "the end" if error.token.type == "$END" else f"'{error.token}'"
        raise ValueError(f"expected {' or '.join(sorted(wanted))}, but found {found}") from None
    except UnexpectedInput as error:
        raise ValueError(f"'{text[error.pos_in_stream or 0]}' has no meaning in a rule") from None
