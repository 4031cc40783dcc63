"""Reading a text file as a model's own were read, as far as the file is like them.

An option of the fit stands in for one that the caller leaves out. The file's start shows whether it suits:
the layout must yield the model's columns, and the marks must read their numbers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskcluster.errors import DaskclusterError
from daskcluster.io.files.listing import File
from daskcluster.io.options import MARKS, TEXT_OPTIONS, Precedent, ReadOptions
from daskcluster.io.readers.numerals import Marks, are_numerals
from daskcluster.io.readers.reader import Layout, Reader, TextSample
from daskcluster.io.readers.text import Text
from daskcluster.model.schema import split_element

# So much of a file is searched for a character that tells UTF-8 from the fit's encoding.
_ENCODING_SAMPLE_BYTES = 2**22


def inspect_text(reader: Reader, file: File, options: ReadOptions) -> Layout:
    """Describe a text file. Its sample, which may be large, is reduced to the `style` that a fit records."""
    if options.precedent and options.precedent.style:
        options, layout = _read_as_at_fit(reader, file, options, options.precedent)
    else:
        layout = reader.inspect(file, options)
    style = {name: getattr(options, name) for name in reader.options if getattr(options, name) is not None}
    if (sample := layout.sample) and (options.decimal or options.thousands):
        style |= {
            "separators": [sample.separator],
            "foreign_columns": _foreign_columns(sample, Marks.of(options)),
        }
    if sample and sample.skips_rows:
        style["skips_rows"] = True
    return replace(layout, sample=None, style=style)


def joint_style(layouts: Sequence[Layout]) -> dict[str, Any] | None:
    """Return the style of some text files together, or None for files of another format."""
    if layouts[0].style is None:
        return None
    styles = [layout.style or {} for layout in layouts]
    joint = {**styles[0], "skips_rows": any(style.get("skips_rows") for style in styles) or None}
    for name in ("separators", "foreign_columns"):
        joint[name] = sorted({item for style in styles for item in style.get(name, ())}) or None
    return {name: value for name, value in joint.items() if value is not None}


def _read_as_at_fit(
    reader: Reader, file: File, given: ReadOptions, precedent: Precedent
) -> tuple[ReadOptions, Layout]:
    """Return the options that read the file as at the fit, and the layout that they give."""
    inherited = {
        name: precedent.style[name]
        for name in TEXT_OPTIONS
        if name in reader.options and name in precedent.style and getattr(given, name) is None
    }
    stated = {name: getattr(given, name) for name in MARKS if getattr(given, name)}
    fitted = Marks.of(ReadOptions.of({name: precedent.style.get(name) for name in MARKS}))
    if any(getattr(fitted, name) != mark for name, mark in stated.items()):
        inherited = _without(inherited, MARKS)
    if "encoding" in inherited and _is_utf8(file):
        del inherited["encoding"]
    options, layout = _best_layout(reader, file, given, inherited, precedent)
    if stated or not layout.sample or inherited.keys().isdisjoint(MARKS):
        return options, layout
    suit = _has_fitted_marks(fitted, layout.sample, precedent, file.name)
    marks = inherited if suit else {}
    marked = replace(options, decimal=marks.get("decimal"), thousands=marks.get("thousands"))
    return marked, layout if marked == options else reader.inspect(file, marked)


def _without(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _is_utf8(file: File) -> bool:
    """Return whether a file starts as valid UTF-8, which the fit's encoding would silently garble."""
    try:
        Text.of(file, None).head(_ENCODING_SAMPLE_BYTES, None)
    except DaskclusterError:
        return False
    return True


def _option_subsets(inherited: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield all of the fit's options, and then each smaller choice of those that shape the table."""
    groups = (["comment"], MARKS, ["header"], ["separator"], ["skip_rows"])
    choices = [((), group) if inherited.keys() & set(group) else ((),) for group in groups]
    for dropped in product(*choices):
        yield _without(inherited, {name for group in dropped for name in group})


def _best_layout(
    reader: Reader, file: File, given: ReadOptions, inherited: Mapping[str, Any], precedent: Precedent
) -> tuple[ReadOptions, Layout]:
    """Return the first choice of options that shows all of the model's columns, or the one that shows most.

    Where none shows any, the caller's own options decide what is wrong with the file.
    """
    best, most = None, 0
    for some in _option_subsets(inherited):
        with suppress(DaskclusterError):
            layout = reader.inspect(file, options := replace(given, **some))
            # Without a header, only the skipped lines themselves show that a file lacks the title.
            skips_rows = "skip_rows" in some and layout.sample and layout.sample.skips_rows
            if skips_rows and not precedent.style.get("skips_rows"):
                continue
            if not (lacking := _count_lacking(layout, precedent)):
                return options, layout
            if (shown := len(precedent.numeric | precedent.categorical) - lacking) > most:
                best, most = (options, layout), shown
    options = replace(given, encoding=inherited.get("encoding", given.encoding))
    return best or (options, reader.inspect(file, options))


def _count_lacking(layout: Layout, precedent: Precedent) -> int:
    names = {field.name for field in layout.fields}
    lacking = (precedent.numeric | precedent.categorical) - names
    return sum((split_element(name) or [name])[0] not in names for name in lacking)


def _has_fitted_marks(marks: Marks, sample: TextSample, precedent: Precedent, origin: str) -> bool:
    """Return whether the file's numbers have the fit's marks, and not the plain ones."""
    own = {*precedent.numeric, *precedent.vector_lengths}
    cells = _numerals_of(cells for name, cells in sample.numerals.items() if name in own)
    fits, plain = marks.reads(cells), Marks().reads(cells)
    # Only one mark before three digits can mean two things.
    twofold = rf"^[-+−]?[1-9]\d{{0,2}}[{',' if marks.decimal == '.' else '.,'}]\d{{3}}$"
    doubtful = cells.filter(pc.match_substring_regex(cells, twofold))
    if not (fits or plain) or (fits and not _opposite(marks).reads(cells)):
        return True
    # Early models record no separator, but commas are an unlikely one beside decimal commas.
    separators = precedent.style.get("separators")
    alike = sample.separator in separators if separators else not sample.separator == marks.decimal == ","
    alike = alike and set(_foreign_columns(sample, marks)) <= {
        *own,
        *precedent.style.get("foreign_columns", ()),
    }
    if fits and alike:
        return True
    if not len(doubtful) or (plain and not fits and not alike):
        return not plain
    raise DaskclusterError(
        f"The model was fitted with decimal={marks.decimal!r} and thousands={marks.thousands!r}, but "
        f"{origin} is written differently from its files, so {doubtful[0].as_py()!r} could be read in two "
        "ways. Set `decimal`, and `thousands` if the file has such a mark."
    )


def _foreign_columns(sample: TextSample, marks: Marks) -> list[str]:
    """Return the columns whose numbers only the opposite marks can read, such as one of versions like 1.2."""
    if marks.reads(_numerals_of(sample.numerals.values())):
        return []
    columns = ((name, _numerals_of([cells])) for name, cells in sample.numerals.items())
    return [name for name, cells in columns if not marks.reads(cells) and _opposite(marks).reads(cells)]


def _opposite(marks: Marks) -> Marks:
    return Marks("," if marks.decimal == "." else ".", marks.decimal)


def _numerals_of(columns: Iterable[pa.Array]) -> pa.Array:
    """Return the cells that look like numbers. A stray word says nothing about the marks."""
    cells = pa.chunked_array(list(columns), pa.string()).combine_chunks()
    return cells.filter(are_numerals(cells))
