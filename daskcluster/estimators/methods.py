"""The table of methods: from a method's name to a checked plan, and from a model file to an estimator."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast, get_args

from sklearn.base import clone

from daskcluster.engine.loading import Features
from daskcluster.engine.rows import Rows
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.estimators import trust
from daskcluster.estimators.auto import AutoMixture
from daskcluster.estimators.base import Clusterer
from daskcluster.estimators.context import Grid
from daskcluster.estimators.gaussian import GaussianMixture
from daskcluster.estimators.kmeans import KMeans
from daskcluster.estimators.kmedoids import KMedoids
from daskcluster.estimators.linkage import AgglomerativeClustering
from daskcluster.estimators.minibatch import MiniBatchKMeans
from daskcluster.estimators.mixture import MixtureEstimator
from daskcluster.estimators.parameters import COUNT, FLAG, check, one_of, whole
from daskcluster.estimators.student import StudentMixture
from daskcluster.io.options import NAMES, StorageOptions
from daskcluster.io.source import Source
from daskcluster.limits import MAX_SWEEP
from daskcluster.store.model_files import read_model
from daskcluster.store.model_json import plain
from daskcluster.store.packing import fingerprint
from daskcluster.store.result import FitResult

#: Any of the public estimators.
Estimator = (
    AutoMixture
    | GaussianMixture
    | StudentMixture
    | KMeans
    | MiniBatchKMeans
    | KMedoids
    | AgglomerativeClustering
)
METHODS: dict[str, type[Clusterer]] = {estimator._method: estimator for estimator in get_args(Estimator)}
# Every caller passes these, and a method need not have them.
_OPTIONAL = ("categorical", "transforms", "missing")


@dataclass(frozen=True)
class Plan:
    """A fit whose settings are known to be valid."""

    estimator: Clusterer
    grid: Grid
    stability: bool = False  #: whether to measure it too

    @property
    def features(self) -> Features:
        """What decides the schema."""
        return self.estimator._features(self.grid)

    def admit(self, source: Source, scheduler: Scheduler) -> None:
        """Refuse a job that cannot fit in memory, before its rows are read."""
        self.estimator._admit(self.grid, source, scheduler)

    def identity(self, source: Source) -> str | None:
        """A digest that two fits share if they have the same settings and input; None if that is unknown."""
        settings, grid = self.estimator.get_params(), self.grid
        if source.identity is None or not whole(0).accepts(settings["random_state"]):
            return None
        # Without the defaults, an argument that a later release adds changes nothing.
        defaults = type(self.estimator)().get_params()
        given = {name: plain(value) for name, value in settings.items() if plain(value) != defaults[name]}
        return fingerprint(
            [self.estimator._method, given, grid.ks, grid.variants, grid.criterion, source.identity]
        )

    def repeats(self, previous: Clusterer, source: Source) -> bool:
        """Whether `previous` is already the fit of this input with these settings."""
        identity = self.identity(source)
        complete = "stability" in previous._result.tables or not self.stability
        return complete and identity is not None and previous._result.provenance.get("identity") == identity

    def after(self, previous: Any, least_id: int = 0) -> "Plan":
        """The same fit, as the successor of a fitted estimator."""
        if not isinstance(previous, Clusterer) or not hasattr(previous, "_result"):
            raise DaskclusterError(
                f"previous must be a fitted daskcluster model or its path, not {type(previous).__name__}."
            )
        if "components" not in previous._result.tables:
            raise DaskclusterError(
                "The previous model lacks the components.parquet to match by. Give its whole folder, or in a "
                "job set `previous` to none."
            )
        if "precomputed" in (getattr(item, "metric", None) for item in (previous, self.estimator)):
            raise DaskclusterError(
                'metric="precomputed" gives no coordinates to match by. Leave `previous` out, or in a job '
                "set it to none."
            )
        return replace(self, grid=replace(self.grid, previous=previous, least_id=least_id))

    def fit(self, rows: Rows) -> Clusterer:
        """Fit every candidate, and return the best."""
        model = clone(self.estimator)
        model._adopt(model._fit(rows, self.grid).amended(identity=self.identity(rows.source)), rows)
        if self.stability:
            table = trust.stability(model, rows)
            model._become(replace(model._result, tables=model._result.tables | {"stability": table}))
        return model


def build(
    method: str,
    k: int | Iterable[int] | None,
    *,
    criterion: str = "bic",
    stability: bool = False,
    **parameters: Any,
) -> Plan:
    """Check a fit's settings without touching its data."""
    check({"method": method, "stability": stability}, {"method": one_of(METHODS), "stability": FLAG})
    kind = METHODS[method]
    parameters = {
        name: value for name, value in parameters.items() if value is not None or name not in _OPTIONAL
    }
    known = [name for name in kind().get_params() if name != kind._k_name]
    if "metric" in parameters and issubclass(kind, MixtureEstimator):
        raise DaskclusterError(
            "A mixture takes no metric, as each component learns its own Mahalanobis distance. "
            'Leave it out, or use method="kmedoids" or "linkage".'
        )
    for name in parameters.keys() - known:
        near = ["k"] if name == kind._k_name else difflib.get_close_matches(name, [*known, *NAMES], 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has {', '.join(known)}."
        raise DaskclusterError(f"The method {method!r} has no parameter {name!r}. {hint}")
    check({"criterion": criterion}, {"criterion": one_of(kind._criteria)})
    if k is None and not kind._finds_k and parameters.get("distance_threshold") is None:
        other = ", or a distance_threshold" if "distance_threshold" in known else ""
        raise DaskclusterError(
            f"k is required. Give the number of clusters, several for a sweep{other}. "
            "Or let the method 'auto' find it."
        )
    ks = () if k is None else tuple(sorted(map(int, _distinct("k", k, COUNT))))
    if criterion == "knee" and len(ks) < 3:
        raise DaskclusterError(f'criterion="knee" needs at least 3 values of k to see a bend, not {len(ks)}.')
    variants: tuple[str, ...] = ()
    if name := kind._variant or "":
        variants = kind._variants(
            _distinct(name, parameters.get(name, getattr(kind(), name)), kind._rules[name])
        )
        parameters[name] = variants[0]
    estimator = kind(**{kind._k_name: ks[0] if ks else None}, **parameters)
    estimator._check_parameters()
    estimator._check_grid(grid := Grid(ks, variants, criterion))
    return Plan(estimator, grid, bool(stability))


def _distinct(name: str, given: Any, rule: Any) -> tuple[Any, ...]:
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


def load(path: str | os.PathLike[str], *, storage_options: StorageOptions = None) -> Estimator:
    """Open a saved model.

    Args:
        path: A folder that `save` wrote, a job's output folder (its latest run), a run folder or a
            model.json. It may be a URL.
        storage_options: What fsspec needs to open the URL, such as credentials.

    Returns:
        The fitted estimator, of the class that was saved.

    Raises:
        DaskclusterError: There is no model at `path`, or it is damaged or from a newer version.

    Examples:
        >>> import daskcluster as dc
        >>> dc.KMeans(2).fit([[0], [6], [100], [106]]).save("out/model", report=False)
        >>> dc.load("out/model")
        KMeans(n_clusters=2)
    """
    return cast(Estimator, restore(read_model(path, storage_options)))


def restore(record: FitResult) -> Clusterer:
    """The fitted estimator that `record` describes."""
    if record.method not in METHODS:
        raise DaskclusterError(
            f"The model's method, {record.method!r}, is unknown here. Upgrade daskcluster."
        )
    return METHODS[record.method](**record.parameters)._become(record)
