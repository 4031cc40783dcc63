"""Arithmetic and conditions as SQLGlot's nodes. Its own operators copy their operands, which is slow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

from sqlglot import exp

#: The alias of a value that the query has worked out, a number, None for NULL, or a node that is used once.
#: A user's text is never a term: it enters only through `text` and `Dialect.identifier`.
Term: TypeAlias = Any

#: Smaller constants are written as zero, since PostgreSQL raises an error where a product underflows.
TINY = 1e-140
# Longer sums are nested, as every engine limits the depth of an expression.
_LONGEST_CHAIN = 16
# A backslash depends on a server's settings, a terminal obeys control codes, and Spark expands ${name}.
_UNSAFE = re.compile(r"([\x00-\x1f\x7f-\x9f\\]|\$(?=\{))")


def node(term: Term) -> Any:
    """Return a term as a node. A float has an exponent, without which it would be read as a decimal."""
    if isinstance(term, str):
        return exp.Var(this=term)
    if isinstance(term, float):
        digits = repr(float(term))
        return exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    if isinstance(term, int):
        return exp.Literal(this=str(term), is_string=False)
    return exp.Null() if term is None else term


def text(value: str) -> Any:
    """Return an expression that is exactly this text in every dialect."""
    pieces = [
        call("CHR", ord(piece)) if place % 2 else exp.Literal.string(piece)
        for place, piece in enumerate(_UNSAFE.split(value))
        if piece
    ]
    return _operand(_chain(exp.DPipe, pieces)) if pieces else exp.Literal.string("")


def call(name: str, *arguments: Term) -> Any:
    """Return a call of the function of this name, which SQLGlot does not translate."""
    return exp.Anonymous(this=name, expressions=list(map(node, arguments)))


def binary(kind: Any, left: Term, right: Term) -> Any:
    return kind(this=_operand(left), expression=_operand(right))


def minus(left: Term, right: Term) -> Any:
    if isinstance(right, float) and abs(right) < TINY:
        return node(left)
    return binary(exp.Sub, left, right)


def over(left: Term, right: Term) -> Any:
    """Return a quotient, one side of which the caller has made a float."""
    return exp.Div(this=_operand(left), expression=_operand(right), typed=True)


def times(*factors: Term) -> Any:
    return _chain(exp.Mul, [_operand(factor) for factor in factors])


def square(term: Term) -> Any:
    return call("POWER", term, 2)


def total(terms: Iterable[Term]) -> Any:
    return _chain(exp.Add, [node(term) for term in terms] or [node(0.0)])


def dot(weights: Iterable[float], terms: Iterable[Term], constant: float = 0.0) -> Any:
    """Return a constant plus the weighted sum of the terms."""
    products = [times(w, term) for w, term in zip(weights, terms, strict=True) if abs(w) >= TINY]
    return total([*products, constant] if abs(constant) >= TINY else products)


def any_of(conditions: Iterable[Term]) -> Any:
    return _chain(exp.Or, list(map(_operand, conditions)) or [exp.false()])


def all_of(conditions: Iterable[Term]) -> Any:
    return _chain(exp.And, list(map(_operand, conditions)) or [exp.true()])


def negated(condition: Term) -> Any:
    return exp.Not(this=_operand(condition))


def is_null(term: Term) -> Any:
    return binary(exp.Is, term, None)


def equals(left: Term, right: Term) -> Any:
    return binary(exp.EQ, left, right)


def below(left: Term, right: Term) -> Any:
    return binary(exp.LT, left, right)


def among(term: Term, values: Iterable[Term]) -> Any:
    return exp.In(this=_operand(term), expressions=list(map(node, values)))


def case(branches: Iterable[tuple[Term, Term]], otherwise: Term = None, of: Term = None) -> Any:
    """Return the result of the first branch whose condition holds, or whose value equals `of`."""
    ifs = [exp.If(this=node(when), true=node(then)) for when, then in branches]
    if not ifs:
        return node(otherwise)
    default = None if otherwise is None else node(otherwise)
    return exp.Case(this=None if of is None else node(of), ifs=ifs, default=default)


def when(condition: Term, then: Term, otherwise: Term = None) -> Any:
    return case([(condition, then)], otherwise)


def extreme(function: str, terms: Sequence[Term]) -> Any:
    """Return GREATEST or LEAST of the terms. Spark wants at least two."""
    return call(function, *terms) if len(terms) > 1 else node(terms[0])


def double(term: Term) -> Any:
    return exp.Cast(this=node(term), to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def as_text(term: Term) -> Any:
    return exp.Cast(this=node(term), to=exp.DataType(this=exp.DataType.Type.TEXT))


def _operand(term: Term) -> Any:
    made = node(term)
    return exp.Paren(this=made) if isinstance(made, exp.Binary | exp.Not | exp.In) else made


def _chain(kind: Any, nodes: list[Any]) -> Any:
    while len(nodes) > _LONGEST_CHAIN:
        starts = range(0, len(nodes), _LONGEST_CHAIN)
        nodes = [exp.Paren(this=_chain(kind, nodes[start : start + _LONGEST_CHAIN])) for start in starts]
    return reduce(lambda left, right: kind(this=left, expression=right), nodes)
