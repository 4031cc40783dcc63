"""The tuned constants of the automatic fit. `benchmarks/ablation.py` shows what each one is worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """The defaults were chosen on generated tables, and on half of the labelled ones."""

    #: The rows that the views see.
    sample_rows: int = 2500
    #: The principal axes that they see.
    axes: int = 50
    #: The neighbours of a row in a graph. Rows of under five columns get more.
    neighbours: int = 15
    #: A row is left to the mixture if its neighbours are this many times farther than nearly all rows' are.
    isolation: float = 2.0
    #: The share of a typical axis's variance that is added before whitening, so that noise is not magnified.
    ridge: float = 0.05
    #: The noise that is added to a level's indicator, so that each combination of levels is no cluster.
    blur: float = 0.15
    #: A spike is taken for gaps unless the other columns explain this share of where it occurs.
    explained_spike: float = 0.05
    #: The agreement that a nat of entropy is worth where valleys part the clusters, and costs where none do.
    detail: float = 0.2
    #: A valley of this many standard errors earns that credit. Like the next, it rises with the tries.
    likely_valley: float = 2.0
    #: A valley of this many standard errors shows by itself that there are clusters, or related columns.
    sure_valley: float = 3.0
    #: A valley is deep if the density falls to this share of the lower peak, and shallow if by no more.
    deep_valley: float = 0.3
    #: The rows are one cloud if every cut of their graph costs this share of a Gaussian's, or more.
    cloud_cut: float = 0.65
    #: Two resolutions are both offered only if their adjusted Rand index is under this.
    distinct: float = 0.9
    #: The share of the rows, those explained worst, in which rare groups are looked for.
    worst_share: float = 0.05
    #: The agreement that a refit gives up to match the previous model's labels in full.
    loyalty: float = 1.0
