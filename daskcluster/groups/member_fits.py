"""Fitting one group's rows, wherever they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskcluster.engine.loading import read
from daskcluster.engine.scheduling import Scheduler
from daskcluster.errors import DaskclusterError
from daskcluster.groups.columns import GroupColumns, without_empty_columns
from daskcluster.groups.outcomes import TOO_SMALL, Outcome
from daskcluster.groups.shuffle import BatchPart
from daskcluster.groups.sketches import PlainRows, Sketcher
from daskcluster.io.source import Batch, Source
from daskcluster.methods.mixture.cells import LEAST_ROWS
from daskcluster.methods.mixture.mixture_methods import DensityMethod
from daskcluster.model.base import Model
from daskcluster.plan import Plan
from daskcluster.store.member_files import PackedMember, unpack_member
from daskcluster.wording import abridge

# A cluster needs two rows to have a spread. A mixture's needs as many as any stored figure must rest on.
_ROWS_A_CLUSTER, _ROWS_A_COMPONENT = 2, LEAST_ROWS


def rows_a_cluster(plan: Plan) -> int:
    """Return the rows that a group must have for each of its clusters."""
    return _ROWS_A_COMPONENT if isinstance(plan.method, DensityMethod) else _ROWS_A_CLUSTER


def least_rows(plan: Plan) -> int:
    """Return the fewest rows that get a model. Where K is found, there must be room for two clusters."""
    return rows_a_cluster(plan) * min(plan.grid.ks, default=2)


def too_small(plan: Plan, n_rows: int) -> str:
    return f"{TOO_SMALL}: {n_rows:,} can be used, and the fit needs {least_rows(plan):,}."


@dataclass(frozen=True)
class MemberFit:
    """All that the fits of an input's groups share."""

    plan: Plan  #: with a number for its seed
    columns: GroupColumns
    least_id: int  #: of a refit's new clusters
    sketcher: Sketcher | None = None

    def small_outcome(self, batch: Batch, earlier: PackedMember | None) -> Outcome:
        """Fit a group that is one batch, on this thread."""
        plain = self.sketcher.plain(batch) if self.sketcher else None
        if self.sketcher and plain and earlier is None and not self.plan.grid.is_sweep:
            sketch = self.sketcher.sketch(plain) if len(batch.values) >= least_rows(self.plan) else None
            if sketch is not None:
                return Outcome.of_sketch(sketch, self.sketcher)
            plain = None
        source = self.columns.source_of([BatchPart(batch)], [len(batch.values)])
        return self.outcome(source, Scheduler(inline=True), earlier, plain)

    def outcome(
        self,
        source: Source,
        scheduler: Scheduler,
        earlier: PackedMember | None,
        plain: PlainRows | None = None,
    ) -> Outcome:
        """Fit the rows of one group as any other input, after its `earlier` model if it has one.

        If they are `plain`, the model is described no further than a sketch.
        """
        try:
            return Outcome.of(self._model(source, scheduler, earlier, plain))
        except DaskclusterError as error:
            return Outcome(reason=str(error))
        except np.linalg.LinAlgError as error:
            return Outcome(reason=f"Its rows are too much alike for the fit: {error}.")

    def _model(
        self, source: Source, scheduler: Scheduler, earlier: PackedMember | None, plain: PlainRows | None
    ) -> Model:
        plan = self.plan if earlier is None else self.plan.after(unpack_member(earlier), self.least_id)
        empty: list[str] = []
        if not plan.method.fixes_columns:
            source, empty = without_empty_columns(source, scheduler)
        with read(source, scheduler, plan.features, None) as rows:
            if rows.n_rows < least_rows(plan):
                raise DaskclusterError(too_small(plan, rows.n_rows))
            if named := [name for name in empty if name not in source.optional]:
                rows.notes.append(f"Left out columns without values in the group: {abridge(named)}.")
            rows.roles = {**rows.roles, **self.columns.roles}
            ks = tuple(k for k in plan.grid.ks if k * rows_a_cluster(plan) <= rows.n_rows)
            # A knee needs three values of K to show, so a sweep that is cut shorter goes by the default.
            criterion = plan.grid.criterion
            criterion = plan.method.criteria[0] if criterion == "knee" and len(ks) < 3 else criterion
            plan = replace(plan, grid=replace(plan.grid, ks=ks, criterion=criterion))
            if self.sketcher and plain and rows.columns == self.sketcher.schema.columns:
                model = self.sketcher.outlined(plan.method.fit(rows, plan.grid), plain)
            else:
                model = plan.fit(rows)
        # A sweep's other candidates only speed a refit, and would multiply what each group stores.
        return replace(model, tables={name: t for name, t in model.tables.items() if name != "others"})


def fit_bin(
    batches: Iterable[Batch], fit: MemberFit, earlier: Sequence[PackedMember | None]
) -> list[Outcome]:
    """Return the outcomes of a bin's groups, which are fitted one after another on this thread."""
    return [fit.small_outcome(batch, before) for batch, before in zip(batches, earlier, strict=True)]
