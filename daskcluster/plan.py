"""A whole fit: checking its settings, running its method, and describing the model's rows."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from daskcluster.describe.census import with_figures
from daskcluster.describe.outliers import with_oddness
from daskcluster.describe.stability import stability
from daskcluster.describe.subject import sample_to_show
from daskcluster.describe.terms import with_leading_columns, with_words
from daskcluster.engine.loading import read
from daskcluster.engine.progress import Listener
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.io.opening import open_source
from daskcluster.io.options import NAMES, ReadOptions
from daskcluster.io.source import Source
from daskcluster.io.text_column import check_text
from daskcluster.limits import MAX_SWEEP
from daskcluster.methods.arguments import plain
from daskcluster.methods.context import Grid
from daskcluster.methods.method import Method
from daskcluster.methods.names import ClusterNames, checked_names, named
from daskcluster.methods.options import COUNT, FLAG, Rule, check, defaults_of, one_of, options_of, whole
from daskcluster.methods.parameters import PARAMETERS
from daskcluster.methods.registry import METHODS
from daskcluster.model.automatic import AutoModel
from daskcluster.model.base import Model
from daskcluster.store.packing import fingerprint

_ALL_OPTIONS = {name for kind in PARAMETERS.values() for name in options_of(kind)}
#: As in scikit-learn, None draws a fresh seed, and turns early stopping off.
_NONE_IS_A_VALUE = ("random_state", "max_no_improvement")


def fit_model(method: Method, rows: Rows, grid: Grid) -> Model:
    """Fit every candidate, and return the best model with the figures of its rows."""
    model = method.fit(rows, grid)
    if model.schema.stays_sparse:
        # Such rows have no figures by column, and are only drawn on a map.
        model = replace(model, sample=sample_to_show(rows, model.provenance.seed))
    else:
        model = with_figures(model, rows)
    if (column := method.options.describe_by) is not None:
        model = with_words(model, rows, column)
    elif model.schema.sparse and isinstance(model, AutoModel):
        model = with_leading_columns(model, rows)
    model = with_oddness(model, rows)
    if rows.source.verify:
        rows.source.verify()
    return model


def new_warnings(model: Model, rows: Rows) -> tuple[str, ...]:
    """Return a fit's warnings, less those that its source gave when it was opened."""
    return model.warnings[len(rows.source.notes) :]


@dataclass(frozen=True)
class Plan:
    """A fit whose settings are known to be valid."""

    method: Method
    grid: Grid
    stability: bool = False  #: whether to measure it too
    names: ClusterNames = field(default_factory=dict)  #: to give the clusters, beside those they inherit

    @property
    def features(self) -> Features:
        return self.method.features(self.grid)

    def open(self, data: Any, options: ReadOptions, keep: Sequence[str] = (), **choice: Any) -> Source:
        """Open the input with this `choice` of `open_source`. Any text to describe by is only kept."""
        choice |= {"categorical": self.features.categorical, "known": self.method.parameters.get("known")}
        if (text := self.method.options.describe_by) is None:
            return open_source(data, options=options, keep=keep, **choice)
        without = replace(options, exclude=(*options.exclude, text))
        try:
            source = open_source(data, options=without, keep=(*keep, text), **choice)
        except DaskclusterError as error:
            # A fault that has nothing to do with the text is raised here, in its own words.
            open_source(data, options=options, keep=keep, **choice)
            raise DaskclusterError(
                f"describe_by={text!r} must name a column of text beside those to cluster. {error}"
            ) from error
        check_text(source, text)
        return source

    def load(self, data: Any, options: ReadOptions, listener: Listener | None, **choice: Any) -> Rows:
        """Open the input, and read it unless the job cannot fit in memory."""
        scheduler = Scheduler()
        source = self.open(data, options, parallelism=scheduler.parallelism, **choice)
        self.admit(source, scheduler)
        return read(source, scheduler, self.features, listener)

    def admit(self, source: Source, scheduler: Scheduler) -> None:
        """Refuse a job that cannot fit in memory, before its rows are read."""
        self.check_names()
        self.method.admit(self.grid, source, scheduler)

    def check_names(self) -> None:
        """Refuse a name for an id that the fit cannot give out, as far as that is known beforehand."""
        grid = self.grid
        unused = max(grid.previous.fitted.next_id, grid.least_id) if grid.previous else 0
        if grid.ks and (cluster := max(self.names, default=0)) >= (end := unused + max(grid.ks)):
            raise DaskclusterError(
                f"There will be no cluster {cluster} to name, as this fit's ids are all under {end}."
            )

    def identity(self, source: Source) -> str | None:
        """Return a digest that fits share if they have the same settings and input, where that is known."""
        settings, grid = self.method.parameters, self.grid
        if source.identity is None or not whole(0).accepts(settings["random_state"]):
            return None
        # Without the defaults, an option that a later release adds changes nothing.
        defaults = defaults_of(type(self.method.options))
        given = {name: plain(value) for name, value in settings.items() if plain(value) != defaults[name]}
        return fingerprint([self.method.name, given, grid.ks, grid.variants, grid.criterion, source.identity])

    def repeats(self, previous: Model, source: Source) -> bool:
        """Return whether `previous` is already the fit of this input with these settings."""
        identity = self.identity(source)
        complete = "stability" in previous.tables or not self.stability
        return complete and identity is not None and previous.provenance.identity == identity

    def after(self, previous: Model, least_id: int = 0) -> "Plan":
        """Return the same fit, as the successor of a model."""
        if "components" not in previous.tables:
            raise DaskclusterError(
                "The previous model lacks the components.parquet to match by. Give its whole folder, or in a "
                "job set `previous` to none."
            )
        if previous.is_precomputed or self.method.parameters.get("metric") == "precomputed":
            raise DaskclusterError(
                'metric="precomputed" gives no coordinates to match by. Leave `previous` out, or in a job '
                "set it to none."
            )
        return replace(self, grid=replace(self.grid, previous=previous, least_id=least_id))

    def fit(self, rows: Rows) -> Model:
        model = fit_model(self.method, rows, self.grid).amended(identity=self.identity(rows.source))
        model = named(model, self.names, vanished=True)
        return model.with_tables(stability=stability(model, rows)) if self.stability else model


def build(
    method: str,
    k: int | Iterable[int] | None,
    *,
    criterion: str = "bic",
    stability: bool = False,
    names: Any = None,
    **parameters: Any,
) -> Plan:
    """Check a fit's settings without touching its data."""
    check({"method": method, "stability": stability}, {"method": one_of(METHODS), "stability": FLAG})
    kind, declared = METHODS[method], options_of(PARAMETERS[method])
    parameters = {name: value for name, value in parameters.items() if _is_given(name, value)}
    known = sorted(declared.keys() - {kind.k_name})
    if "metric" in parameters and "metric" not in declared:
        raise DaskclusterError(
            "A mixture takes no metric, as each component learns its own Mahalanobis distance. "
            'Leave it out, or use method="kmedoids" or "linkage".'
        )
    for name in parameters.keys() - known:
        near = ["k"] if name == kind.k_name else difflib.get_close_matches(name, [*known, *NAMES], 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has {', '.join(known)}."
        raise DaskclusterError(f"The method {method!r} has no parameter {name!r}. {hint}")
    check({"criterion": criterion}, {"criterion": one_of(kind.criteria)})
    if k is None and not kind.finds_k and parameters.get("distance_threshold") is None:
        other = ", or a distance_threshold" if "distance_threshold" in known else ""
        raise DaskclusterError(
            f"k is required. Give the number of clusters, several for a sweep{other}. "
            "Or let the method 'auto' find it."
        )
    ks = () if k is None else tuple(sorted(map(int, _distinct("k", k, COUNT))))
    if criterion == "knee" and len(ks) < 3:
        raise DaskclusterError(f'criterion="knee" needs at least 3 values of k to see a bend, not {len(ks)}.')
    variants: tuple[str, ...] = ()
    if name := kind.variant or "":
        variants = kind.variants(
            _distinct(name, parameters.get(name, declared[name].default), declared[name].rule)
        )
        parameters[name] = variants[0]
    parameters[kind.k_name] = ks[0] if ks else None
    chosen = kind(PARAMETERS[method](**parameters))
    chosen.check_options()
    chosen.check_grid(grid := Grid(ks, variants, criterion))
    return Plan(chosen, grid, bool(stability), {} if names is None else checked_names(names))


def _is_given(name: str, value: Any) -> bool:
    """Return whether a value states an option. None does not, unless it has a meaning of its own there."""
    return value is not None or name in _NONE_IS_A_VALUE or name not in _ALL_OPTIONS


def _distinct(name: str, given: Any, rule: Rule) -> tuple[Any, ...]:
    """Return the values that a sweep takes for an option, each once."""
    values = (
        list(islice(given, MAX_SWEEP + 1))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [given]
    )
    if not values:
        raise DaskclusterError(f"{name} is empty. Give at least one value.")
    if len(values) > MAX_SWEEP:
        raise DaskclusterError(f"A sweep takes at most {MAX_SWEEP:,} values of {name}. Narrow the range.")
    for value in values:
        check({name: value}, {name: rule})
    return tuple(dict.fromkeys(values))
