"""What a job with `update` reads: the files that its model has not seen, or all of them for a full refit.

Without {date} in its paths, a job's `data` is its whole input. With it, each run names only a part of the
input, and the rest is at the places that earlier runs named.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import TYPE_CHECKING, Any

from daskcluster.errors import DaskclusterError, DaskclusterWarning
from daskcluster.io.file_source import Listing, list_input
from daskcluster.io.filters import plain_filters
from daskcluster.io.options import TEXT_OPTIONS, Precedent
from daskcluster.io.readers.snapshot import TableReader
from daskcluster.jobs import refits, seen_files
from daskcluster.jobs.seen_files import SEEN, Compacted, Files, Present, resolved
from daskcluster.methods.arguments import plain
from daskcluster.methods.options import defaults_of
from daskcluster.methods.prediction import MatchedInput
from daskcluster.methods.registry import method_of
from daskcluster.store.packing import fingerprint
from daskcluster.update import Update
from daskcluster.wording import abridge, count

if TYPE_CHECKING:
    from daskcluster.jobs.config import JobConfig
    from daskcluster.methods.method import Method
    from daskcluster.model.base import Model
    from daskcluster.plan import Plan
    from daskcluster.store.ledger import Ledger

logger = logging.getLogger("daskcluster")

_READING_KEYS = {"criterion", "na_values", "feature_names", *TEXT_OPTIONS}
_WAYS_OUT = "Mend or remove them, or take them in with --no-gate"


@dataclass(frozen=True, repr=False)
class Intake:
    """The files that one run reads, as decided from one state of its output."""

    state: Ledger
    update: Update | None  #: None for a full fit
    listing: Listing  #: the files to read, of which there are none if nothing is new
    seen: Files  #: all that the run's model will have counted
    withheld: list[Files]  #: the batches that the gate has held back, and that the run leaves out
    facts: dict[str, Any]  #: for the `intake` of the model's provenance
    notes: tuple[str, ...] = ()  #: for the log

    @staticmethod
    def of(config: JobConfig, plan: Plan, state: Ledger) -> Intake:
        """Compare the job's input with the record of the model that it follows."""
        return _Comparison(config, plan, state).intake()

    @property
    def identity(self) -> str:
        """A digest that runs share if they end with the same files counted, under the same settings."""
        files = sorted((path, entry.size, entry.version) for path, entry in self.seen.items())
        return fingerprint([repr(sorted(self.facts["settings"].items())), repr(files)])

    def log(self) -> None:
        if self.update and self.listing.files:
            logger.info("Updating the model with %s.", count(len(self.listing.files), "new file"))
        for note in self.notes:
            logger.warning("%s", note)

    def recorded(self, model: Model) -> Model:
        """Return the run's model with the record of all that it has seen."""
        n_rows, facts = model.provenance.n_rows, self.facts
        if self.listing.files:
            new_rows = updates["last_rows"] if (updates := model.provenance.updates) else n_rows
            facts = facts | {"new_rows": new_rows, "new_files": len(self.listing.files)}
            stamps = [vars(file.stamp) for file in self.listing.files]
            model = model.amended(files=stamps, table=self.listing.table)
        facts = facts | {"n_rows": n_rows, "n_files": len(self.seen)}
        facts["withheld_files"] = sum(map(len, self.withheld))
        model = model.amended(intake=facts, identity=self.identity)
        return seen_files.with_files(model, self.seen, self.withheld)


def check(config: JobConfig) -> None:
    """Refuse a filter that would let each run see another day, and so make each forget the others."""
    for written, filled in zip(config.as_written("filters") or (), config.filters or (), strict=True):
        if written != filled and filled[1] in ("==", "=", "in"):
            raise DaskclusterError(
                f"With `update`, the filter on {filled[0]!r} would replace the model's rows by one day's "
                f"each night. An update finds the new data by itself, so leave the filter out, or write "
                f"`{filled[0]} <= {{date-1}}`."
            )


def files_of_run(model: Model, config: JobConfig) -> Listing:
    """List once more the files that a model's own run read, as far as they are still there."""
    origin, names = model.provenance, [stamp["path"] for stamp in model.provenance.files]
    options = replace(config.read_options(), only=frozenset(names))
    if origin.table:
        precedent = Precedent(frozenset(), frozenset(), {}, {}, origin.table.get("schema_id"))
        versions = [*(origin.intake or {}).get("earlier_versions", ()), origin.table["version"]]
        listings = [
            list_input(config.data, replace(options, table_version=version, precedent=precedent))
            for version in versions
        ]
    else:
        seen, own = seen_files.seen_by(model), seen_files.read_by(model)
        places = _places(seen.get(path, entry) for path, entry in own.items()) if _roots(config) else []
        listings = [list_input(config.data, options, places)]
    found = {file.name: file for listing in listings for file in listing.files}
    return replace(listings[-1], files=[found[name] for name in names if name in found] or [*found.values()])


def _places(entries: Iterable[seen_files.Entry]) -> list[str]:
    return sorted({entry.place for entry in entries if entry.place})


def _roots(config: JobConfig) -> list[str]:
    """Return the folder above the first {date} of each path that has one."""
    options = config.read_options().storage_options
    pairs = zip(config.as_written("data"), config.data, strict=True)
    starts = [written.partition("{date")[0] for written, filled in pairs if written != filled]
    return sorted({resolved(start[: start.rfind("/") + 1] or ".", options) for start in starts})


def _settings(config: JobConfig, plan: Plan, listing: Listing) -> dict[str, str]:
    """Return a short digest of each given setting that a model cannot be updated across."""
    method, defaults = plan.method, defaults_of(type(plan.method.options))
    options = {name: plain(value) for name, value in method.parameters.items()}
    given = {name: value for name, value in options.items() if value != defaults[name]}
    given |= config.model_dump(mode="json", include=_READING_KEYS, exclude_defaults=True)
    given |= {
        name: sorted(map(str, value)) if isinstance(value, list) else value
        for name, value in refits.column_choice(config).items()
    }
    given |= {"method": method.name, "k": list(plan.grid.ks)}
    if len(plan.grid.variants) > 1:
        given[str(method.variant)] = sorted(plan.grid.variants)
    # As its date moves, a filter on a partition only lets other files through, which the record shows.
    pairs = zip(config.as_written("filters") or (), config.filters or (), strict=True)
    if filters := [written if written[0] in listing.partitions else filled for written, filled in pairs]:
        given["filters"] = sorted(map(repr, plain_filters(filters)))
    free = ("forget", method.k_name)
    return {name: fingerprint(value)[:12] for name, value in sorted(given.items()) if name not in free}


def _forgetting(method: Method, like: Method) -> Method:
    """Return the method with another's `forget`, which may change from one update to the next."""
    shared = {name: like.parameters[name] for name in {"forget"} & {*method.parameters} & {*like.parameters}}
    return type(method)(replace(method.options, **shared))


def _columns(listing: Listing) -> dict[str, str]:
    """Return what each of a table's columns means. Plain files are matched to a model as they are read."""
    return listing.reader.meanings if isinstance(listing.reader, TableReader) else {}


@dataclass
class _Comparison:
    """Works out an `Intake`, by bringing the earlier record up to date with the input."""

    config: JobConfig
    plan: Plan
    state: Ledger
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        config = self.config
        self.options, self.roots = config.read_options(), _roots(config)
        self.earlier, self.newest = refits.updated_model(config, self.state), refits.newest_model(config)
        self.facts: Mapping[str, Any] = (self.earlier and self.earlier.provenance.intake) or {}
        seen = self._rooted(seen_files.seen_by(self.earlier)) if self.earlier else {}
        withheld = list(map(self._rooted, seen_files.withheld_by(self.newest))) if self.newest else []
        self.record = Compacted(seen, withheld if self.earlier and config.gate is not False else [])
        self.pending = self._pending(withheld) if self.roots else []
        self.present = Present.of(config.data, self.options, self.pending)
        if self.roots and self.present.listing.table:
            raise DaskclusterError(
                f"With `update`, a table's path cannot hold {{date}}, as in {self.present.listing.origin}. "
                "Give one table that receives every day's rows."
            )
        self.settings = _settings(config, self.plan, self.present.listing)

    def _pending(self, withheld: list[Files]) -> list[str]:
        """Return the files of other days that the gate has set aside, or that wait for more rows.

        They are listed beside the run's own day, and so are treated as if the job named its whole input.
        """
        files = {path: entry for batch in withheld for path, entry in batch.items()}
        if (newest := self.newest) and newest.provenance.intake and newest.provenance.held_back:
            rolled_back = newest.provenance.identity in self.state.rejected.values()
            files |= {} if rolled_back else self._rooted(seen_files.read_by(newest))
        return sorted(seen_files.within(files, self.roots).keys() - self.record.seen.keys())

    def intake(self) -> Intake:
        if (earlier := self.earlier) is None:
            return self._full_fit(None)
        # Both are run, since the second also brings the record up to date.
        settings, files = self._other_settings(earlier), self._changed_files(earlier)
        if reason := (settings or files if self.facts else files or settings):
            return self._full_fit(reason)
        record, entries = self.record, self.present.entries
        if any(record.merged.keys() & batch for batch in record.withheld):
            raise DaskclusterError(
                "Files that the gate held back have since been compacted together with others, so their rows "
                "cannot be left out. Delete or mend those rows in the table, or take them in with --no-gate."
            )
        unseen = {path: entry for path, entry in entries.items() if path not in record.seen}
        withheld = self._intact_batches(unseen)
        new = _without(unseen, withheld)
        listing = self._listing_of(new)
        if not self._has_rows(earlier, listing):
            # The newest batch is judged again, as the gate's thresholds may have changed.
            new = {path: entries[path] for path in withheld.pop()} if withheld else {}
            listing = replace(listing, files=[self.present.files[path] for path in new])
        method = _forgetting(method_of(earlier), like=self.plan.method)
        update = Update(method, refits.accepted(earlier), self.state.next_id)
        if not listing.files:
            return self._intake(update, listing, record.seen, withheld, dict(self.facts))
        if obstacle := update.obstacle():
            return self._full_fit(f"the model cannot be updated: {obstacle}")
        facts = {"n_updates": self.facts.get("n_updates", 0) + 1, "earlier_versions": list(record.versions)}
        return self._intake(update, listing, record.seen | new, withheld, facts)

    def _listing_of(self, new: Files) -> Listing:
        files = [*self.record.merged.values(), *(self.present.files[path] for path in new)]
        return replace(self.present.listing, files=files)

    def _full_fit(self, reason: str | None) -> Intake:
        lost: list[str] = []
        if self.roots and self.record.seen:
            named = seen_files.within(self.record.seen, self._named_places())
            others = _without(self.record.seen, [named])
            self.present = Present.of(self.config.data, self.options, _places(others.values()) + self.pending)
            lost = self._lost(others)
        entries = self.present.entries
        withheld = self._intact_batches(_without(entries, [self.record.seen]))
        if not (seen := _without(entries, withheld)):
            seen, withheld = entries, []
        if reason:
            self.notes.append(f"This is a full refit of {count(len(seen), 'file')}, as {reason}.")
        facts: dict[str, Any] = {"n_updates": 0, "reason": reason}
        if lost:
            facts["lost"] = f"it lacks the earlier rows of {abridge(lost)}, which can no longer be found"
            self.notes.append(f"The refit is incomplete, as {facts['lost']}.")
        listing = replace(self.present.listing, files=[self.present.files[path] for path in seen])
        return self._intake(None, listing, seen, withheld, facts)

    def _lost(self, others: Files) -> list[str]:
        """Return the seen files of other days that are gone, with no file written beside them since."""
        entries = self.present.entries
        fresh = _without(entries, [self.record.seen, seen_files.within(entries, self._named_places())])
        rewritten = {dirname(path) for path in fresh.keys() - self.pending}
        return [path for path in _without(others, [entries]) if dirname(path) not in rewritten]

    def _intake(
        self,
        update: Update | None,
        listing: Listing,
        seen: Files,
        withheld: list[Files],
        facts: dict[str, Any],
    ) -> Intake:
        """Complete the facts and the notes."""
        if left_out := [path for batch in withheld for path in batch]:
            self.notes.append(f"Left out files that the gate held back: {abridge(left_out)}. {_WAYS_OUT}.")
        if self.roots and self.newest and self.newest is not self.earlier and self.earlier:
            theirs = self._rooted(seen_files.seen_by(self.newest)) if SEEN in self.newest.tables else {}
            if missed := _places(_without(theirs, [seen, self.record.seen, *withheld]).values()):
                self.notes.append(
                    f"The model lacks rows that a run had taken in which was rolled back or not published: "
                    f"{abridge(missed)}. To add them, run the job for their dates."
                )
        facts |= {"settings": self.settings, "roots": self.roots}
        facts["origin"] = refits.origin_of_line(self.config)
        if table := self.present.listing.table:
            # The columns that were added since the full fit are none of the model's.
            columns = self.facts.get("columns") if update else None
            facts |= {"version": table["version"], "columns": columns or _columns(self.present.listing)}
        return Intake(self.state, update, listing, seen, withheld, facts, tuple(self.notes))

    def _rooted(self, files: Files) -> Files:
        """Return recorded files by their present paths, if the folder above the days has moved."""
        before, now = set(self.facts.get("roots", ())), set(self.roots)
        if len(before - now) == len(now - before) == 1:
            return seen_files.under_root(files, *before - now, *now - before)
        return files

    def _named_places(self) -> list[str]:
        return [resolved(location, self.options.storage_options) for location in self.config.data]

    def _other_settings(self, earlier: Model) -> str | None:
        """Say what keeps the model from being one of its recorded files under the job's settings."""
        if not self.facts:
            return (
                None
                if self._was_fitted_alike(earlier)
                else "the model was fitted with other settings or files"
            )
        if SEEN not in earlier.tables or self.facts["n_rows"] != earlier.provenance.n_rows:
            return "the model has no record of all the rows that it has seen"
        if changed := _differing(self.facts["settings"], self.settings):
            return f"these settings have changed: {abridge(changed)}"
        before, now = self.facts.get("columns", {}), _columns(self.present.listing)
        if now and (changed := [name for name in _differing(before, now) if name in before]):
            return f"these columns of the table were changed or dropped: {abridge(changed)}"
        return None

    def _was_fitted_alike(self, earlier: Model) -> bool:
        """Return whether this job would have made a model that records only a digest of its input."""
        config, method = self.config, _forgetting(self.plan.method, like=method_of(earlier))
        with (
            suppress(DaskclusterError),
            warnings.catch_warnings(action="ignore", category=DaskclusterWarning),
        ):
            listing = files_of_run(earlier, config)
            source = self.plan.open(listing, self.options, columns=config.columns, weights=config.weights)
            same_columns = _columns(listing).items() <= _columns(self.present.listing).items()
            identity = replace(self.plan, method=method).identity(source)
            return same_columns and identity is not None and identity == earlier.provenance.identity
        return False

    def _changed_files(self, earlier: Model) -> str | None:
        """Follow the seen files through moves and compactions, and say which have changed or gone."""
        entries, table = self.present.entries, self.present.listing.table
        if table and any(
            files.keys() - entries.keys() for files in (self.record.seen, *self.record.withheld)
        ):
            before = earlier.provenance.table or {}
            since = (
                self.facts.get("version", before["version"])
                if before.get("format") == table["format"]
                else None
            )
            self.record = self.record.carried(self.config.data[0], self.options, since, table["version"])
        seen = self.record.seen
        named = seen_files.within(seen, self._named_places()) if self.roots else seen
        absent = _without(named, [entries])
        moved = seen_files.moves(absent, _without(entries, [seen]))
        self.record = replace(self.record, seen={moved.get(path, path): item for path, item in seen.items()})
        changed = [path for path in seen if path in entries and not seen[path].matches(entries[path])]
        if table and (gone := [*absent, *changed]):
            return (
                f"rows of the table were deleted or rewritten: {count(len(gone), 'file')} that the model has "
                f"seen, such as {gone[0]}, are not in version {table['version']}"
            )
        if changed:
            return f"files that the model has seen were changed: {abridge(changed)}"
        if removed := [path for path in absent if path not in moved]:
            hint = " (to name one day in each run and keep the others, write {date} in the path)"
            whole = len(removed) == len(seen) and not self.roots
            return (
                f"files that the model has seen were removed from the input: {abridge(removed)}{hint * whole}"
            )
        if gone := [
            path for path, file in self.record.merged.items() if not file.filesystem.exists(file.path)
        ]:
            return f"new files of the table were compacted with old ones and then vacuumed: {abridge(gone)}"
        self.record.seen.update((path, entries[path]) for path in self.record.seen.keys() & entries.keys())
        return None

    def _intact_batches(self, unseen: Files) -> list[Files]:
        """Return the held-back batches of which no file has since been changed, removed or counted."""
        return [
            batch
            for batch in self.record.withheld
            if all(entry.matches(unseen.get(path)) for path, entry in batch.items())
        ]

    def _has_rows(self, earlier: Model, listing: Listing) -> bool:
        """Return whether the files hold a row that meets the filters. It reads no further than the first."""
        if not listing.may_have_rows(self.options):
            return False
        with warnings.catch_warnings(action="ignore", category=DaskclusterWarning):
            source = MatchedInput.open(earlier, listing, options=replace(self.options, exclude=())).source
        parts: Any = source.parts
        return bool(source.length) or any(len(batch.values) for part in parts for batch in part.batches())


def _without(files: Files, others: Sequence[Files]) -> Files:
    excluded = set[str]().union(*others)
    return {path: entry for path, entry in files.items() if path not in excluded}


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*first, *second} if first.get(name) != second.get(name))
