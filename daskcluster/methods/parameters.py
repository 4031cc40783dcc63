"""The options of every method. Estimators, config keys, flags and the reference all come from here.

The classes hold only fields, since the scikit-learn estimators inherit their constructors from them.
"""

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from daskcluster.methods.options import (
    AMOUNT,
    ARRAY,
    AUTO,
    COUNT,
    FLAG,
    GENERATOR,
    NONE,
    Option,
    Rule,
    one_of,
    option,
    options_of,
    whole,
)
from daskcluster.model.steps import Transform

# These names are spelt out because their implementations import numba. A test keeps the two in agreement.
COVARIANCE_TYPES = (
    *("full", "tied", "diag", "spherical"),
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
    *("all", "lowrank"),
)
METRICS = (
    *("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "canberra", "cosine", "mahalanobis"),
    *("gower", "cityblock", "l1", "l2"),
)
LINKAGES = ("single", "complete", "average", "ward")
SEEDINGS = ("k-means++", "random")

_SEED = whole(0) | NONE | GENERATOR
_MISSING = one_of(["drop", "raise", "keep"]) | NONE
_COLUMNS = NONE | Rule(
    '"auto", or names, patterns or positions of columns',
    lambda value: all(
        isinstance(key, str | numbers.Integral) for key in (value if ARRAY.accepts(value) else [value])
    ),
)
_TRANSFORMS = (NONE | AUTO) | Rule(
    'a dict from columns to "log", "asinh" or ("asinh", a cofactor above 0)',
    lambda value: isinstance(value, dict) and all(map(Transform.parse, value.values())),
)
# Outside this range, densities lose their digits and random rows overflow.
_DEGREES = Rule("a number from 0.1 to 1e9", lambda value: AMOUNT.accepts(value) and 0.1 <= value <= 1e9)


@dataclass(eq=False, repr=False)
class Parameters:
    """The options that every method has."""

    _: KW_ONLY
    random_state: Any = option(0, _SEED, "The seed of samples and starts.")
    standardize: bool = option(
        False,
        FLAG,
        "Measure each column in its standard deviations. Centres are still given in the input's units.",
    )
    missing: str | None = option(
        None,
        _MISSING,
        'What a row with a missing value does: "keep" uses the values that it has, "drop" leaves it out, and '
        '"raise" stops. By default it is kept, unless the metric cannot measure such a row.',
    )
    categorical: Any = option(
        None,
        _COLUMNS,
        'The columns that hold levels, by name or pattern, or "auto" for text, boolean and dictionary '
        'columns. K-means takes none, and K-medoids and linkage need the metric "gower".',
    )
    transforms: Any = option(
        None,
        _TRANSFORMS,
        'For skewed columns: "auto", or each column or pattern with "log", "asinh" or ("asinh", cofactor). '
        "Fitted arrays are in the transformed units, and summaries in the input's.",
    )
    describe_by: str | None = option(
        None,
        Rule("a column's name", lambda value: isinstance(value, str)) | NONE,
        "A column of text, from which each cluster gets its distinctive words. It is not clustered, and "
        "prediction does not need it.",
    )


@dataclass(eq=False, repr=False)
class UpdateParameters(Parameters):
    """The options of the methods whose models can take in more rows."""

    _: KW_ONLY
    forget: float = option(
        1.0,
        Rule(
            "a number above 0 and at most 1",
            lambda value: AMOUNT.accepts(value) and not FLAG.accepts(value) and 0 < value <= 1,
        ),
        "The factor on the weight of all earlier rows at each `partial_fit` or update. With 1, every row "
        "counts the same however old it is.",
    )


@dataclass(eq=False, repr=False)
class _ComponentParameters(UpdateParameters):
    _: KW_ONLY
    known: str | None = option(
        None,
        Rule("a column's name", lambda value: isinstance(value, str)) | NONE,
        "A column with the class of some rows, and gaps for the rest. Each class gets a cluster with its "
        "name, and other clusters may be found beside them.",
    )
    rank: int | None = option(
        None,
        whole(1) | NONE,
        'The number of factors under "lowrank". By default it is a quarter of the columns, and 8 at most.',
    )
    noise: bool = option(False, FLAG, "Add a uniform component, whose rows get the label -1.")


@dataclass(eq=False, repr=False)
class AutoParameters(_ComponentParameters):
    n_clusters: int | None = option(
        None, COUNT | NONE, "The number of clusters. By default it is found, and may be one."
    )
    _: KW_ONLY
    metric: str = option(
        "auto",
        one_of(["auto", "cosine", "euclidean"]),
        'With "cosine" or "euclidean", the rows are embeddings, which are compared whole by that distance. '
        '"auto" takes many columns on one scale for embeddings, and rows of unit length by their direction.',
    )
    covariance_type: str = option(
        "auto", one_of(COVARIANCE_TYPES) | AUTO, "The family of the components, as in `GaussianMixture`."
    )
    prior: bool | str = option(
        "auto", FLAG | AUTO, 'Give the covariances a prior. "auto" does so where a cluster\'s rows are few.'
    )
    degrees_of_freedom: float | None = option(
        None, _DEGREES | NONE, "A number makes the components Student-t. By default the tails are chosen."
    )
    random_state: Any = option(
        0, _SEED, "The seed of `sample` and of the rows in pictures. The clusters do not depend on it."
    )
    missing: str | None = option(
        "keep", _MISSING, 'What a row with a missing value does: "keep", "drop" or "raise".'
    )
    categorical: Any = option(
        "auto", _COLUMNS, "Further columns that hold levels, beside text, booleans and flags of 0 and 1."
    )
    transforms: Any = option(
        "auto",
        _TRANSFORMS,
        "A dict gives those of some columns, and the others' are still chosen. `{}` means no transforms.",
    )


@dataclass(eq=False, repr=False)
class MixtureParameters(_ComponentParameters):
    """The options of a mixture of any components."""

    n_components: int = option(1, COUNT, "The number of components, K.")
    _: KW_ONLY
    tol: float | str = option(
        "auto",
        AMOUNT | AUTO,
        "The stopping tolerance. A number gives plain EM on all rows, which stops when an iteration changes "
        'the mean log-likelihood by less. "auto" stops by the gain that is still to come.',
    )
    max_iter: int = option(1000, whole(0), "The most iterations of any one run.")
    n_init: int | str = option(
        "auto", whole(1) | AUTO, 'The number of starts from which the search sets out. "auto" is two.'
    )
    init_params: str = option(
        "auto",
        one_of(["auto", "kmeans", "k-means++", "random", "random_from_data"]),
        'How starts are made: "kmeans", "k-means++", "random" or "random_from_data". "auto" takes in turn '
        "K-means on standardised rows, K-means on whitened rows, and K-means++.",
    )


@dataclass(eq=False, repr=False)
class GaussianParameters(MixtureParameters):
    _: KW_ONLY
    covariance_type: str = option(
        "full",
        one_of(COVARIANCE_TYPES),
        'The family of the covariances: "full", "tied", "diag" or "spherical"; one of mclust\'s 14 codes, '
        'from "EII" to "VVV"; "all" for the best of those 14 by BIC; or "lowrank" for factor analysers.',
    )
    prior: bool = option(
        False,
        FLAG,
        "Give the means and covariances mclust's conjugate prior, so that few rows give usable ones.",
    )
    reg_covar: float | str = option(
        "auto",
        AMOUNT | AUTO,
        'A number to add to the variances. "auto" adds nothing, and keeps them above the rounding error of '
        "each column's own resolution.",
    )
    weights_init: Any = option(
        None,
        ARRAY | NONE,
        "The (K,) weights to start from. With any of the three parts of a start of your own there is no "
        "search, and the fit is plain EM.",
    )
    means_init: Any = option(None, ARRAY | NONE, "The (K, d) means to start from, in the input's units.")
    precisions_init: Any = option(
        None, ARRAY | NONE, "The inverse covariances to start from, in the shape of `covariances_`."
    )
    warm_start: bool = option(False, FLAG, "Start an estimator's later `fit` from the fitted parameters.")
    standardize: bool = option(
        False,
        FLAG,
        "Measure `reg_covar`, and the families that compare columns, in each column's standard deviations. "
        'Those are "spherical", EII, VII, EVE, VVE, EEV and VEV. No other result depends on units.',
    )


@dataclass(eq=False, repr=False)
class StudentParameters(GaussianParameters):
    _: KW_ONLY
    degrees_of_freedom: float | None = option(
        None,
        _DEGREES | NONE,
        "The degrees of freedom of all Student-t components. By default each learns its own, from 1 to "
        "10,000.",
    )


@dataclass(eq=False, repr=False)
class CentreParameters(UpdateParameters):
    """The options that both kinds of K-means have."""

    n_clusters: int = option(8, COUNT, "The number of clusters, K.")
    _: KW_ONLY
    init: Any = option(
        "k-means++",
        one_of(SEEDINGS) | ARRAY,
        'How the search is seeded: "k-means++" or "random". With (K, d) centres in the input\'s units there '
        "is no search.",
    )
    n_init: int | str = option("auto", whole(1) | AUTO, "The number of independent searches.")
    max_iter: int = option(300, whole(1), "The most iterations of any one run.")
    metric: str = option(
        "euclidean",
        Rule(
            "'euclidean' or 'cosine', because a mean minimises no other distance (method 'kmedoids' takes "
            "any)",
            one_of(["euclidean", "sqeuclidean", "l2", "cosine"]).accepts,
        ),
        'The distance: "euclidean", or "cosine" for spherical K-means. Under the cosine, rows count by '
        "direction, centres have unit length, `inertia_` sums 1 − cos, and a zero row is missing.",
    )
    effort: float = option(
        1.0,
        Rule("a number from 0.1 to 10", lambda value: AMOUNT.accepts(value) and 0.1 <= value <= 10),
        "How hard to search, from 0.1 to 10. Less is sooner, and more gives a lower inertia.",
    )


@dataclass(eq=False, repr=False)
class KMeansParameters(CentreParameters):
    _: KW_ONLY
    tol: float | str = option(
        "auto",
        AMOUNT | AUTO,
        "The stopping tolerance. A number gives plain Lloyd on all rows, which stops when the centres' "
        'squared moves sum to less than that share of the columns\' mean variance. "auto" stops when a step '
        "would gain too little for its cost, and means 1e-4 with a start of your own.",
    )
    algorithm: str = option("lloyd", one_of(["lloyd"]), 'Only "lloyd" is offered.')


@dataclass(eq=False, repr=False)
class MiniBatchParameters(CentreParameters):
    _: KW_ONLY
    max_iter: int = option(100, whole(1), "The most rows to draw, in multiples of the input's.")
    batch_size: int = option(1024, whole(1), "The number of rows in a batch.")
    compute_labels: bool = option(True, FLAG, "Set the estimator's `labels_`.")
    tol: float = option(
        0.0,
        AMOUNT,
        "The stopping tolerance. The fit stops when a batch moves the centres, squared and summed, by less "
        "than this share of the columns' mean variance. Zero turns that off.",
    )
    max_no_improvement: int | None = option(
        10,
        whole(1) | NONE,
        "Stop after this many batches without a new low in the smoothed inertia. They count once 50,000 "
        "rows, and 1,000 for each centre, have been drawn. None turns that off; in a job, give it under "
        "`parameters`.",
    )
    init_size: int | None = option(
        None,
        whole(1) | NONE,
        "The number of rows that the start is searched on. By default it is 64 for each centre and 8,192 or "
        "more, or 256 for each where the centres are many or wide.",
    )
    reassignment_ratio: float = option(
        0.0,
        Rule("a number from 0 to below 1", lambda value: AMOUNT.accepts(value) and value < 1),
        "Move centres that have absorbed no more than this share of the busiest one's rows. The default "
        "moves only unused ones, since a small cluster may be real.",
    )


_METRIC_HELP = (
    'The distance: "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "canberra", "cosine", '
    '"mahalanobis", or "gower", which alone takes levels and gaps and does not depend on units.'
)


@dataclass(eq=False, repr=False)
class MetricParameters(Parameters):
    """The options of the methods that work with any distance."""

    _: KW_ONLY
    metric: str = option("euclidean", one_of(METRICS), _METRIC_HELP)
    metric_params: dict[str, Any] | None = option(
        None,
        Rule("a dict", lambda value: isinstance(value, dict)) | NONE,
        "Minkowski's exponents `a` and `b`, or `p` for both; or Mahalanobis's inverse covariance `VI`, by "
        "default that of all rows.",
    )


@dataclass(eq=False, repr=False)
class MedoidsParameters(MetricParameters):
    n_clusters: int = option(8, COUNT, "The number of clusters, K.")
    _: KW_ONLY
    metric: str = option(
        "euclidean",
        one_of(METRICS) | one_of(["precomputed"]),
        f'{_METRIC_HELP} With "precomputed", a fit takes a square matrix of dissimilarities, and a '
        "prediction takes each new row's dissimilarities to all training rows.",
    )
    sample_size: int | str = option(
        "auto",
        whole(1) | AUTO,
        'The number of rows in each sample. Time and memory grow with its square. "auto" is 2,000, or ten '
        "for each cluster if that is more and fits. Data with no more rows is searched whole.",
    )
    max_iter: int = option(50, whole(1), "The most rounds of refinement, each a pass over all rows.")


@dataclass(eq=False, repr=False)
class LinkageParameters(MetricParameters):
    n_clusters: int | None = option(
        2, COUNT | NONE, "The number of clusters, K, or None with `distance_threshold`."
    )
    _: KW_ONLY
    linkage: str = option(
        "ward",
        one_of(LINKAGES),
        'How clusters are merged: "single", "complete", "average", or "ward", which needs the Euclidean '
        "distance.",
    )
    distance_threshold: float | None = option(
        None, AMOUNT | NONE, "Cut the tree here: clusters this far apart, or farther, stay separate."
    )
    sample_size: int = option(
        10_000, whole(1), "The most leaves of the tree. Its time and memory grow with the square."
    )
    missing: str | None = option(
        None,
        _MISSING,
        'What a row with a missing value does: "keep", "drop" or "raise". Only the metric "gower" can keep '
        "it, and by default does. Rows with unusual gaps then join the tree's clusters afterwards, unless "
        '"keep" is stated and the sample is all rows.',
    )


PARAMETERS: dict[str, type[Parameters]] = {
    "auto": AutoParameters,
    "gmm": GaussianParameters,
    "student": StudentParameters,
    "kmeans": KMeansParameters,
    "minibatch": MiniBatchParameters,
    "kmedoids": MedoidsParameters,
    "linkage": LinkageParameters,
}


def ks_of_groups(method: Any, options: Mapping[str, Any]) -> list[int] | None:
    """Return the sweep that finds each group's K where none is given, unless the method has its own way."""
    return None if method == "auto" or options.get("distance_threshold") is not None else list(range(1, 11))


def options_by_method() -> dict[str, dict[str, Option]]:
    """Return each option but the number of clusters, with its declaration in every method that has it."""
    found: dict[str, dict[str, Option]] = {}
    for method, kind in PARAMETERS.items():
        for name, declared in list(options_of(kind).items())[1:]:
            found.setdefault(name, {})[method] = declared
    return found
