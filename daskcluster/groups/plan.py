"""A whole grouped fit: one model for each group of an input's rows, all with the same settings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from daskcluster.engine.loading import read
from daskcluster.engine.progress import Listener
from daskcluster.engine.scheduling import Held, Scheduler
from daskcluster.engine.schema_learner import Features
from daskcluster.errors import DaskclusterError
from daskcluster.groups.columns import GroupColumns
from daskcluster.groups.member_fits import MemberFit, fit_bin, least_rows, too_small
from daskcluster.groups.members import Member, gathered
from daskcluster.groups.outcomes import Outcome, OutcomeTable
from daskcluster.groups.shuffle import Bin, GroupedRows
from daskcluster.groups.sketches import Sketcher
from daskcluster.groups.small_method import SmallGaussianMethod, suits_small_search
from daskcluster.groups.small_search import compile_in_background
from daskcluster.groups.tally import Tallying
from daskcluster.io.keys import key_columns, open_keyed
from daskcluster.io.options import ReadOptions
from daskcluster.io.source import Source
from daskcluster.methods.context import Grid, seed_from
from daskcluster.methods.method import Method
from daskcluster.methods.names import ClusterNames
from daskcluster.model.base import Model, Provenance
from daskcluster.model.groups import GroupedModel
from daskcluster.model.keys import Key, KeyIndex, key_text
from daskcluster.plan import Plan
from daskcluster.store.member_files import PackedMember, PackedMembers, packed_members
from daskcluster.store.packing import fingerprint
from daskcluster.wording import abridge

#: Up to so many groups get exactly the models of their own fits. More get the compiled search, if it suits.
FEW_GROUPS = 32
# A task fits at most so many groups, which keeps it to a few seconds.
_GROUPS_IN_A_BIN, _COMPILED_IN_A_BIN = 8, 64
# So many bins for each thread are under way at once, which bounds the rows that travel. A checkpoint and the
# progress follow each such wave.
_WAVE = 4


@dataclass(frozen=True)
class GroupedPlan:
    """A grouped fit whose settings are known to be valid. It is used as a `Plan` is."""

    plan: Plan  #: of each group
    by: tuple[str, ...]
    previous: GroupedModel | None = None
    least_id: int = 0

    @staticmethod
    def of(plan: Plan, by: Any) -> GroupedPlan:
        """Check that a fit can be made for each group of rows that share their values in the columns `by`."""
        if plan.names:
            raise DaskclusterError(
                "`names` cannot go with `by`, as each group numbers its own clusters. Leave `names` out, and "
                "name the clusters of the fitted groups."
            )
        if plan.method.parameters.get("metric") == "precomputed":
            raise DaskclusterError(
                'metric="precomputed" cannot go with `by`, as a matrix of distances has no column of keys. '
                "Give the rows themselves, or fit each group's own matrix."
            )
        return GroupedPlan(plan, key_columns(by))

    @property
    def method(self) -> Method:
        return self.plan.method

    @property
    def grid(self) -> Grid:
        return self.plan.grid

    @property
    def features(self) -> Features:
        return self.plan.features

    @property
    def names(self) -> ClusterNames:
        return self.plan.names

    @property
    def stability(self) -> bool:
        return self.plan.stability

    def open(self, data: Any, options: ReadOptions, keep: Sequence[str] = (), **choice: Any) -> Source:
        """Open the input with this `choice` of `open_source`. The key columns are only kept."""
        return open_keyed(self.plan.open, data, self.by, options, keep, **choice)

    def load(self, data: Any, options: ReadOptions, listener: Listener | None, **choice: Any) -> GroupedRows:
        """Open the input, and sort its rows by group."""
        scheduler = Scheduler()
        source = self.open(data, options, parallelism=scheduler.parallelism, **choice)
        return self.read(source, scheduler, listener)

    def read(self, source: Source, scheduler: Scheduler, listener: Listener | None) -> GroupedRows:
        """Sort the rows of an opened input by group, unless the job cannot fit in memory."""
        self.admit(source, scheduler)
        if self.features.missing == "raise":
            # Only a reading of the whole input tells which columns are used, and in which file a gap lies.
            read(source, scheduler.within(0), self.features, listener).close()
        wanted = {value for value in self.method.parameters.values() if isinstance(value, str)}
        tallying, unused = Tallying.of(source, self.by, self.features), frozenset(self.by) - wanted
        bin_groups = _COMPILED_IN_A_BIN if suits_small_search(self.plan) else _GROUPS_IN_A_BIN
        return GroupedRows(source, scheduler, tallying, least_rows(self.plan), bin_groups, unused, listener)

    def admit(self, source: Source, scheduler: Scheduler) -> None:
        self.plan.admit(source, scheduler)

    def check_names(self) -> None:
        self.plan.check_names()

    def identity(self, source: Source) -> str | None:
        """Return a digest that fits share if they have the same settings and input, where that is known."""
        return (own := self.plan.identity(source)) and fingerprint([own, self.by, self.stability])

    def repeats(self, previous: Model | GroupedModel, source: Source) -> bool:
        """Return whether `previous` is already the fit of this input with these settings."""
        return (identity := self.identity(source)) is not None and previous.provenance.identity == identity

    def after(self, previous: Model | GroupedModel, least_id: int = 0) -> GroupedPlan:
        """Return the same fit, in which each group succeeds its own earlier model."""
        if not isinstance(previous, GroupedModel) or set(previous.by) != set(self.by):
            theirs = f"by {abridge(previous.by)}" if isinstance(previous, GroupedModel) else "without `by`"
            raise DaskclusterError(
                f"The previous model was fitted {theirs}, and this fit is by {abridge(self.by)}, so it has "
                "no ids to give these groups. Leave `previous` out, or in a job set it to none."
            )
        return replace(self, previous=previous, least_id=least_id)

    def fit(self, rows: GroupedRows) -> GroupedModel:
        """Fit every group that is large enough, and return the models of all."""
        table, earlier = OutcomeTable(rows.keys, rows.tally.sizes), _Earlier(self.previous, self.by)
        for key in rows.keys:
            if (size := rows.tally.sizes[key]) < least_rows(self.plan):
                table.add(key, Outcome(reason=too_small(self.plan, size)))
        if not rows.bins:
            table.check()
        options = replace(self.method.options, random_state=seed_from(self.method.options.random_state))
        used = self.previous.schema.read_columns if self.previous else ()
        columns, judged = GroupColumns.of(rows, self.features, used)
        fit = MemberFit(replace(self.plan, method=type(self.method)(options)), columns, self.least_id)
        if sum(len(each.keys) for each in rows.bins) > FEW_GROUPS and suits_small_search(self.plan):
            compile_in_background()
            plan = replace(self.plan, method=SmallGaussianMethod(options))
            fit = replace(fit, plan=plan, sketcher=Sketcher.of(plan, columns, judged) if judged else None)

        def fitted() -> Iterator[tuple[Key, Member]]:
            for key, outcome in self._outcomes(rows, fit, earlier):
                table.add(key, outcome)
                if outcome.member is not None:
                    yield key, outcome.member
            table.check()

        members = gathered(fitted(), rows.keys, fit.sketcher)
        if rows.source.verify:
            rows.source.verify()
        stated = self.method.parameters
        if not isinstance(stated["random_state"], int | None):
            stated["random_state"] = options.random_state
        return GroupedModel(
            method=self.method.name,
            by=self.by,
            parameters=stated | {"missing": self.features.missing},
            members=members,
            dormant=earlier.without(members),
            groups=table.columns(),
            provenance=self._provenance(rows, table, columns, members[next(iter(members))].provenance),
            warnings=(*rows.source.notes, *self._key_notes(rows), *table.warnings()),
        )

    def _outcomes(
        self, rows: GroupedRows, fit: MemberFit, earlier: _Earlier
    ) -> Iterator[tuple[Key, Outcome]]:
        """Fit the groups a wave of bins at a time, and then each large one on all workers."""
        small, size = [each for each in rows.bins if not each.large], _WAVE * rows.scheduler.parallelism
        waves = [small[start : start + size] for start in range(0, len(small), size)]
        waves += [[each] for each in rows.bins if each.large]
        lineage = [self.previous and self.previous.provenance.created, self.least_id]
        n_done, n_groups = 0, sum(len(each.keys) for each in rows.bins)
        shared = rows.scheduler.share(fit)
        try:
            for wave in waves:
                rows.report("fitting the groups", n_done, n_groups)
                keys = [key for each in wave for key in each.keys]
                compute = partial(_fit_wave, rows, wave, fit, shared, earlier)
                yield from zip(keys, _remembered(rows, [keys, lineage], compute, fit), strict=True)
                n_done += len(keys)
        finally:
            rows.scheduler.release([shared])
        rows.report("fitting the groups", n_done, n_groups)

    def _provenance(
        self, rows: GroupedRows, table: OutcomeTable, columns: GroupColumns, member: Provenance
    ) -> Provenance:
        source, gaps = rows.source, zip(rows.source.columns, rows.tally.gaps.tolist(), strict=True)
        return Provenance(
            n_rows=table.n_rows,
            n_dropped=rows.n_rows - table.n_rows,
            missing_shares={name: n / rows.n_rows for name, n in gaps if n and name not in columns.left_out},
            total_weight=table.total_weight,
            n_passes=rows.n_passes,
            seed=member.seed,
            files=[asdict(stamp) for stamp in source.files],
            table=source.table or None,
            reading=member.reading,
            versions=member.versions,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            k=list(self.grid.ks),
            left_out={**dict(source.left_out), **columns.left_out} if source.optional else None,
            identity=self.identity(source),
        )

    def _key_notes(self, rows: GroupedRows) -> Iterator[str]:
        if n_keyless := rows.n_rows - rows.tally.sizes.total():
            yield (
                f"Left out {n_keyless:,} of {rows.n_rows:,} rows with a gap in {abridge(self.by)}. They are "
                "in no group, and get the label -1."
            )
        if twins := KeyIndex(rows.keys).twins():
            yield (
                f"Some keys are spelt in several ways, each of which is a group: "
                f"{abridge(repr(key_text(key)) for key in twins)}. If they mean the same, spell them alike."
            )


def _fit_wave(
    rows: GroupedRows, wave: list[Bin], fit: MemberFit, shared: Held, earlier: _Earlier
) -> list[Outcome]:
    if not wave[0].large:
        calls = [(each, shared, list(map(earlier.packed, each.keys))) for each in wave]
        return [outcome for own in rows.map_bins(fit_bin, calls) for outcome in own]
    with rows.parts_of(wave[0]) as parts:
        source = fit.columns.source_of(parts, [None] * len(parts))
        return [fit.outcome(source, rows.scheduler.within(rows.budget), earlier.packed(wave[0].keys[0]))]


def _remembered(
    rows: GroupedRows, step: Any, compute: partial[list[Outcome]], fit: MemberFit
) -> list[Outcome]:
    """Return the outcomes that the checkpoint has for a step, or else compute them."""
    if rows.checkpoint is None:
        return compute()
    fresh: list[Outcome] = []

    def stored() -> list[Any]:
        fresh.extend(compute())
        return [outcome.stored() for outcome in fresh]

    kept = rows.checkpoint.remember(step, stored)
    return fresh or [Outcome.restore(each, fit.sketcher) for each in kept]


class _Earlier:
    """The last model of every group that an earlier fit has seen, by the keys of this one."""

    def __init__(self, previous: GroupedModel | None, by: tuple[str, ...]) -> None:
        order = [previous.by.index(name) for name in by] if previous else []
        owners: list[Mapping[Key, Model]] = [previous.members, previous.dormant] if previous else []
        self._homes = {
            tuple(key[place] for place in order): (own, key)
            for own in map(packed_members, filter(None, owners))
            for key in own
        }

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(list(self._homes))

    def packed(self, key: Key) -> PackedMember | None:
        if (place := self._index.place(key)) < 0:
            return None
        own, theirs = self._homes[self._index.keys[place]]
        return own.packed(theirs)

    def without(self, members: Mapping[Key, Model]) -> Mapping[Key, Model]:
        """Return the models that none of these members succeeds."""
        succeeded = set(map(self._index.place, members)) if self._homes else set()
        homes = [item for place, item in enumerate(self._homes.items()) if place not in succeeded]
        return PackedMembers.of((key, own.packed(theirs)) for key, (own, theirs) in homes) if homes else {}
