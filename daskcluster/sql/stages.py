"""Named values, laid out as a chain of SELECTs in which each is worked out once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from sqlglot import exp

from daskcluster.errors import DaskclusterError
from daskcluster.sql.dialects import Dialect
from daskcluster.sql.terms import Term, all_of, call, case, dot, double, equals, node, text

#: The query may hold about this many of a model's numbers. Engines take many seconds to plan a larger one.
MOST_TERMS = 250_000
EXACT_REMEDY = (
    "For exact labels, run `daskcluster predict MODEL INPUT --keep ID -o LABELS` and load its Parquet files, "
    "or call daskcluster.scoring.load in a Python function of the warehouse."
)
#: A key holds this in place of NULL, which would equal nothing. No usable value is so large.
NO_VALUE = 1e300


def check_terms(n_terms: int) -> None:
    """Refuse a model that is too large, before anything is built for it."""
    if n_terms > MOST_TERMS:
        raise DaskclusterError(
            f"The query would hold {n_terms:,} of the model's numbers, and the limit is {MOST_TERMS:,}. Fit "
            f"fewer clusters or columns, or a simpler covariance_type. {EXACT_REMEDY}"
        )


@dataclass(frozen=True)
class _Value:
    formula: Any
    stage: int
    inputs: frozenset[str]


class Stages:
    """Values that follow from one another. Each goes in the first SELECT that has its inputs."""

    def __init__(self, dialect: Dialect, prefix: str, serials: count[int] | None = None) -> None:
        self.dialect, self.prefix = dialect, prefix
        self._serials = serials or count()
        self._values: dict[str, _Value] = {}
        self._detour: tuple[int, Detour] | None = None

    @property
    def has_detour(self) -> bool:
        return self._detour is not None

    def define(self, formula: Term, letter: str = "v") -> str:
        """Return the alias of a new value. Only one that uses no other may use the source's columns."""
        formula = node(formula)
        inputs = self._inputs([formula])
        stage = 1 + max((self._values[name].stage for name in inputs), default=-1)
        return self._add(f"{letter}{next(self._serials)}", _Value(formula, stage, inputs))

    def products(self, matrix: np.ndarray, values: Sequence[str]) -> list[Any]:
        """Return the product of each row of a matrix with the values, in which NULL counts as zero."""
        check_terms(matrix.size)
        filled = [call("COALESCE", name, 0) for name in values]
        if template := self.dialect.dot_product:
            array = self.define(exp.Array(expressions=filled), "a")
            return [self.dialect.fill(template, array, text(str(line))) for line in matrix.tolist()]
        names = [self.define(item, "x") for item in filled]
        return [dot(line, names) for line in matrix]

    def given(self, name: str) -> str:
        """Take over a column of the source under its own name."""
        return self._add(name, _Value(node(name), 0, frozenset()))

    def detour(self, values: Sequence[str], condition: Term, n_components: int) -> Detour:
        """Start the stages that work on some `values` of the rows that meet a condition."""
        keys = [self.define(call("COALESCE", name, NO_VALUE), "key") for name in values]
        side = Stages(self.dialect, f"{self.prefix}gaps_", self._serials)
        detour = Detour(side, keys, self.define(condition), n_components)
        self._detour = 1 + max(self._values[name].stage for name in (*keys, detour.condition)), detour
        return detour

    def from_detour(self, name: str) -> list[str]:
        """Return a value of the detour for each component. It is NULL in the rows that did not take it."""
        assert self._detour is not None
        stage, detour = self._detour
        aliases = [f"{name}_{k}" for k in range(detour.n_components)]
        detour.results[name] = aliases
        inputs = frozenset([*detour.keys, detour.condition])
        return [self._add(alias, _Value(node(alias), stage, inputs)) for alias in aliases]

    def written(self, source: Any, outputs: Sequence[Any]) -> tuple[list[str], Any]:
        """Return the SQL of each common table expression, and the table from which `outputs` follow."""
        needed, layers = set(self._inputs(outputs)), []
        for stage in range(max(self._values[name].stage for name in needed), -1, -1):
            layers.append([name for name in self._values if name in needed])
            new = {name for name in needed if self._values[name].stage == stage}
            needed = (needed - new).union(*(self._values[name].inputs for name in new))
        tables = []
        for stage, names in enumerate(reversed(layers)):
            self._check_width(len(names))
            select = exp.Select(expressions=[self._column(name, stage) for name in names])
            select.from_(source, copy=False)
            if self._detour and self._detour[0] == stage:
                tables += self._detour[1].join(select, source)
            if self.dialect.fence:
                select.limit(self.dialect.fill(self.dialect.fence), copy=False)
            tables.append(self.named(f"{self.prefix}{stage}", select))
            source = exp.to_table(f"{self.prefix}{stage}")
        return tables, source

    def named(self, name: str, select: Any) -> str:
        return f"{name} AS ({self.sql(select)})"

    def sql(self, expression: Any) -> str:
        return str(expression.sql(self.dialect.name, copy=False))

    def _add(self, name: str, value: _Value) -> str:
        self._values[name] = value
        return name

    def _inputs(self, formulas: Iterable[Any]) -> frozenset[str]:
        names = (part.this for formula in formulas for part in formula.find_all(exp.Var))
        return frozenset(name for name in names if name in self._values)

    def _column(self, name: str, stage: int) -> Any:
        value = self._values[name]
        if value.stage < stage or (isinstance(value.formula, exp.Var) and value.formula.this == name):
            return node(name)
        return exp.Alias(this=value.formula, alias=name)

    def _check_width(self, n_columns: int) -> None:
        if n_columns > self.dialect.most_columns:
            raise DaskclusterError(
                f"The query would need {n_columns:,} columns at once, and {self.dialect.name} allows "
                f"{self.dialect.most_columns:,}. Keep fewer columns, or fit a smaller model. {EXACT_REMEDY}"
            )


class Detour:
    """Stages with a row for each component and each of some rows, so that their SQL is written only once.

    Their results return to the rows by the values that went in, so the table needs no key.
    """

    def __init__(self, stages: Stages, keys: list[str], condition: str, n_components: int) -> None:
        self.stages, self.keys, self.condition, self.n_components = stages, keys, condition, n_components
        self.component = stages.given("component")
        self.values = [stages.define(call("NULLIF", stages.given(key), NO_VALUE), "x") for key in keys]
        self.results: dict[str, list[str]] = {}
        self._constants: dict[str, Sequence[float]] = {}

    def constant(self, by_component: Sequence[float]) -> Term:
        """Return the term of a number that each component has."""
        if len(set(by_component)) == 1:
            return self.stages.define(double(by_component[0]), "c")
        self._constants[name := f"constant{len(self._constants)}"] = by_component
        return self.stages.given(name)

    def join(self, select: Any, source: Any) -> list[str]:
        """Join the results to a SELECT from `source`, and return the table expressions that this needs."""
        stages, prefix, lateral = self.stages, self.stages.prefix, self.stages.dialect.lateral
        keys = [] if lateral else self.keys
        pairs = exp.select("*").from_(f"{prefix}components")
        if lateral:
            pairs.where(node(self.condition), copy=False)
        else:
            rows = exp.select(*map(node, keys)).distinct().from_(source.copy()).where(node(self.condition))
            pairs.join(rows.subquery("incomplete"), join_type="cross", copy=False)
        outputs = [exp.Alias(this=node(key), alias=f"own_{key}") for key in keys] + [
            exp.Alias(this=call("MAX", case([(k, name)], of=self.component)), alias=alias)
            for name, aliases in self.results.items()
            for k, alias in enumerate(aliases)
        ]
        tables, last = stages.written(pairs.subquery("pairs"), outputs)
        tables.insert(0, f"{prefix}components AS ({self._components(self._constants)})")
        results = exp.Select(expressions=outputs).from_(last, copy=False)
        if lateral:
            inner = "WITH " + ",\n".join(tables) + f"\n{stages.sql(results)}"
            joined = exp.Lateral(this=exp.Subquery(this=node(inner)), alias=exp.TableAlias(this="results"))
            select.append("joins", exp.Join(this=joined, kind="CROSS"))
            return []
        results.group_by(*map(node, keys), copy=False)
        alike = all_of(equals(key, f"own_{key}") for key in keys)
        select.join(f"{prefix}results", on=alike, join_type="left", copy=False)
        return [*tables, stages.named(f"{prefix}results", results)]

    def _components(self, constants: Mapping[str, Sequence[float]]) -> str:
        """Return the table of the constants, whose first row gives the names and the types."""
        first = [exp.Alias(this=double(values[0]), alias=name) for name, values in constants.items()]
        rows = [[exp.Alias(this=node(0), alias=self.component), *first]]
        rows += [
            [node(k), *(node(values[k]) for values in constants.values())]
            for k in range(1, self.n_components)
        ]
        return "\nUNION ALL ".join(self.stages.sql(exp.Select(expressions=row)) for row in rows)
