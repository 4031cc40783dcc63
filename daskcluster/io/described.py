"""Choosing the columns of a profile beside those of its model, so that one pass reads both."""

from collections.abc import Callable
from dataclasses import replace

from daskcluster.io.columns import Described, Request, Selection


def with_described(
    request: Request, described: Described, resolve: Callable[[Request], Selection]
) -> Selection:
    """The request's own columns come first, and keep their kinds."""
    own = resolve(request := replace(request, described=None))
    asked = resolve(
        replace(
            request,
            columns=described.columns,
            categorical=described.categorical,
            if_named=False,
            everything=True,
        )
    )
    names = asked.order
    if described.columns is None:
        names = tuple(dict.fromkeys(names + tuple(name for name in own.order if name not in request.exclude)))
    coded, fitted = {*own.categorical, *asked.categorical}, set(own.order)
    extra, levels = [name for name in names if name not in fitted], tuple(filter(coded.__contains__, names))
    categorical = (*own.categorical, *filter(coded.__contains__, extra))
    both = resolve(
        Request(
            (*own.order, *extra),
            request.weights,
            levels,
            filters=request.filters,
            categorical=categorical,
            vector_lengths=request.vector_lengths,
        )
    )
    numeric = tuple(name for name in names if name not in coded)
    return replace(both, order=own.order, notes=own.notes, described=(numeric, levels))
