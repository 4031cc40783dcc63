"""What differs between the engines, beyond what SQLGlot translates."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

from daskcluster.errors import DaskclusterError
from daskcluster.sql.terms import Term, node, text

_PART = re.compile(r'"((?:[^"]|"")+)"(?=\.|\Z)|`([^`]+)`(?=\.|\Z)|([^.]*)')


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """An engine's limits, and its SQL for small tasks, in which `arg0`, `arg1` and `arg2` are filled in."""

    name: str  #: as SQLGlot knows it
    number: str  #: a cell of any type as a double, or NULL if it is no plain number
    is_nan: str = "ISNAN(arg0)"
    is_text: str
    matches: str  #: whether a pattern occurs in a text
    replace: str = "REGEXP_REPLACE(arg0, arg1, arg2)"  #: every match of a pattern
    group_mark: str = "\\"  #: what stands before a group's number in a replacement
    seconds: str = "NULL"  #: of a cell that has the type of a duration, and NULL for any other type
    element: str  #: of an array, by a position that is written into it
    first_element: int = 0
    length: str
    #: the text in the source's column whose name is `arg0`, which is NULL if there is no such column
    optional_cell: str
    #: of an array and the text of another, where one term for each element would take long to plan
    dot_product: str | None = None
    forbidden: str = r"\x00"  #: the pattern of what no name can hold
    most_columns: int = 10_000
    ignores_case: bool = True  #: in quoted names too
    #: The table's name for each column that the engine has renamed. See `reading`.
    renamed: Mapping[str, str] = field(default_factory=dict)
    most_characters: int | None = None
    #: The LIMIT of every step, where the planner would otherwise merge the steps. See `_POSTGRES`.
    fence: str | None = None
    lateral: bool = False  #: whether rows with gaps are worked out one by one, and not joined
    numbers_rows: bool = False  #: whether the table's order is restored after a join, which costs it little

    def fill(self, template: str, *arguments: Term) -> Any:
        """Return one of the templates as a node, with copies of the arguments in their places."""

        def filled(part: Any) -> Any:
            if isinstance(part, exp.Column) and part.name.startswith("arg"):
                return node(arguments[int(part.name[3:])]).copy()
            return part

        return _parsed(template, self.name).transform(filled)

    def has(self, term: Term, pattern: str) -> Any:
        """Return whether a pattern occurs in a text. Snowflake knows only plain groups."""
        return self.fill(self.matches, term, text(re.sub(r"\(\?(:|P<\w+>)", "(", pattern)))

    def replaced(self, term: Term, pattern: str, by: str = "") -> Any:
        return self.fill(self.replace, term, text(pattern), text(by.replace("\\", self.group_mark)))

    def reading(self, columns: Sequence[str], left_out: Iterable[str]) -> Dialect:
        """Return the dialect for a table of these columns, some of whose names may differ only in case.

        DuckDB numbers the later ones as it loads them, and would read the first one for all of them.
        """
        others, seen, renamed = {name.lower() for name in left_out if name not in columns}, Counter[str](), {}
        for name in columns if self.ignores_case else ():
            if (key := name.lower()) in others or (seen[key] and self.name != "duckdb"):
                raise DaskclusterError(
                    f"{name!r} differs from another of the fitted table's columns only in case, which "
                    f"{self.name} ignores. Rename one of them, and fit again."
                )
            if seen[key]:
                renamed[name] = f"{name}_{seen[key]}"
            seen[key] += 1
        return replace(self, renamed=renamed)

    def identifier(self, name: str) -> Any:
        if not name or re.search(self.forbidden, name):
            raise DaskclusterError(
                f"{name!r} cannot be the name of a table or a column in {self.name}. Rename it."
            )
        return exp.Identifier(this=name, quoted=True)

    def table(self, name: str | Sequence[str]) -> Any:
        """Return the table of a dotted name, in which a quoted part may hold dots, or of a list of parts."""
        parts = _split(name) if isinstance(name, str) else name
        if not (
            isinstance(parts, list | tuple)
            and 1 <= len(parts) <= 3
            and all(isinstance(part, str) and part for part in parts)
        ):
            raise DaskclusterError(
                f"{name!r} is not a table's name. Give up to three parts, as in 'catalog.schema.table', and "
                "put a part that holds a dot in double quotes."
            )
        return exp.Table(
            **dict(zip(("this", "db", "catalog"), map(self.identifier, parts[::-1]), strict=False))
        )


def _split(name: str) -> list[str]:
    parts, start = [], 0
    while start <= len(name) and (match := _PART.match(name, start)):
        parts.append(match[1].replace('""', '"') if match[1] else match[2] or match[3])
        start = match.end() + 1
    return parts


@cache
def _parsed(template: str, dialect: str) -> Any:
    return sqlglot.parse_one(template, read=dialect)


_DUCKDB = Dialect(
    name="duckdb",
    number="TRY_CAST(arg0 AS DOUBLE)",
    is_text="(TYPEOF(arg0) = 'VARCHAR' OR TYPEOF(arg0) LIKE 'ENUM%')",
    matches="REGEXP_MATCHES(arg0, arg1)",
    replace="REGEXP_REPLACE(arg0, arg1, arg2, 'g')",
    seconds="CASE WHEN TYPEOF(arg0) = 'INTERVAL' THEN EPOCH_US(TRY_CAST(arg0 AS INTERVAL)) / 1e6 END",
    element="arg0[{}]",
    first_element=1,
    length="LEN(arg0)",
    optional_cell="""JSON_EXTRACT_STRING(TO_JSON(main.STRUCT_PACK(*COLUMNS(*))),
        '/' || REPLACE(REPLACE(arg0, '~', '~0'), '/', '~1'))""",
    dot_product="LIST_DOT_PRODUCT(arg0, CAST(arg1 AS DOUBLE[]))",
    numbers_rows=True,
)
# A cast that a type lacks is an error even in a branch that is not taken, so every cell goes through text.
# The fence is no limit at all. But it keeps the planner from copying each value's formula into every use of
# it, and it lowers the estimated cost, above which the server spends minutes compiling the query with LLVM.
_POSTGRES = Dialect(
    name="postgres",
    number="""CASE
        WHEN CAST(PG_TYPEOF(arg0) AS TEXT) = 'real' THEN CAST(CAST(CAST(arg0 AS TEXT) AS REAL) AS FLOAT8)
        WHEN CAST(arg0 AS TEXT) ~ '^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$'
        THEN CAST(CAST(arg0 AS TEXT) AS FLOAT8) END""",
    is_nan="(arg0 = CAST('NaN' AS FLOAT8))",
    is_text="(CAST(PG_TYPEOF(arg0) AS TEXT) !~ '^(smallint|integer|bigint|numeric|real|double precision)$')",
    matches="(arg0 ~ arg1)",
    replace="REGEXP_REPLACE(arg0, arg1, arg2, 'g')",
    seconds="""CASE WHEN CAST(PG_TYPEOF(arg0) AS TEXT) = 'interval'
        THEN CAST(EXTRACT(EPOCH FROM CAST(CAST(arg0 AS TEXT) AS INTERVAL)) AS FLOAT8) END""",
    element="arg0[{}]",
    first_element=1,
    length="CARDINALITY(arg0)",
    optional_cell="JSONB_EXTRACT_PATH_TEXT(TO_JSONB(source.*), arg0)",
    most_columns=1664,
    ignores_case=False,
    fence="(SELECT CAST(NULL AS BIGINT))",
    lateral=True,
)
_BIGQUERY = Dialect(
    name="bigquery",
    number="SAFE_CAST(CAST(arg0 AS STRING) AS FLOAT64)",
    is_nan="IS_NAN(arg0)",
    is_text="(TYPEOF(arg0) = 'STRING')",
    matches="REGEXP_CONTAINS(arg0, arg1)",
    element="arg0[SAFE_OFFSET({})]",
    length="NULLIF(ARRAY_LENGTH(arg0), 0)",
    optional_cell="JSON_VALUE(TO_JSON((SELECT AS STRUCT source.*))[arg0])",
    forbidden=r"[\x00-\x1f`\\]",
    most_characters=1_024_000,
)
_SNOWFLAKE = Dialect(
    name="snowflake",
    number="TRY_CAST(CAST(arg0 AS VARCHAR) AS DOUBLE)",
    is_nan="(arg0 = CAST('NaN' AS DOUBLE))",
    is_text="(SYSTEM$TYPEOF(arg0) LIKE 'VARCHAR%')",
    matches="(REGEXP_INSTR(arg0, arg1) > 0)",
    element="arg0[{}]",
    length="ARRAY_SIZE(arg0)",
    optional_cell="CAST(GET(OBJECT_CONSTRUCT(*), arg0) AS VARCHAR)",
    ignores_case=False,
    most_characters=1_000_000,
)
_SPARK = Dialect(
    name="spark",
    number="""CASE WHEN TYPEOF(arg0) = 'float' THEN CAST(TRY_CAST(CAST(arg0 AS STRING) AS FLOAT) AS DOUBLE)
        ELSE TRY_CAST(CAST(arg0 AS STRING) AS DOUBLE) END""",
    is_text="(TYPEOF(arg0) = 'string')",
    matches="(arg0 RLIKE arg1)",
    group_mark="$",
    seconds="""CASE WHEN TYPEOF(arg0) = 'interval day to second'
        THEN CAST(CAST(CAST(CAST(arg0 AS STRING) AS INTERVAL DAY TO SECOND) AS DECIMAL(38, 6)) AS DOUBLE)
        END""",
    element="GET(arg0, {})",
    length="ARRAY_SIZE(arg0)",
    optional_cell="FROM_JSON(TO_JSON(STRUCT(*)), 'map<string,string>')[arg0]",
    forbidden=r"\x00|\$\{",
)
DIALECTS = {item.name: item for item in (_DUCKDB, _POSTGRES, _BIGQUERY, _SNOWFLAKE, _SPARK)}


def dialect_named(name: Any) -> Dialect:
    key = str(name).lower().replace("postgresql", "postgres")
    if key not in DIALECTS:
        raise DaskclusterError(f"There is no dialect {name!r}. Choose from {', '.join(DIALECTS)}.")
    return DIALECTS[key]
