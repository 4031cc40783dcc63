import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskcluster.errors import DaskclusterError
from daskcluster.io.options import ReadOptions

# More lines than are sampled.
LONG = '{"a": 1, "b": 2}\n' * 20_000


@pytest.fixture
def jsonl(tmp_path):
    def jsonl(text, name="data.jsonl"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return jsonl


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1, "b": null}\n{"b": 4, "a": 2.5}',
        '\ufeff{"a": 1}\r\n\r\n  \r\n{"a": 2.5, "b": 4}\r\n',
        '{"a": "1", "b": "NA"}\n{"a": 2.5, "b": " 4"}\n',
        '{"a": 1, "b": NaN, "c": {"d": 1}, "e": true}\n{"a": 2.5, "b": 4, "c": {}, "f": "x\\ud800"}\n',
    ],
)
def test_spellings(jsonl, load, text):
    result = load(jsonl(text), options=ReadOptions(exclude=("e",) if "true" in text else ()))
    assert result.source.columns == ("a", "b")
    assert_array_equal(result.values, [[1, np.nan], [2.5, 4]])


def test_late_changes_in_a_compressed_file(jsonl, load):
    content = gzip.compress(f'{LONG}{{"a": 0.1, "b": "7"}}\n{{}}\n'.encode())
    assert_array_equal(load(jsonl(content, "a.NDJSON.gz")).values[-3:], [[1, 2], [0.1, 7], [np.nan] * 2])


@pytest.mark.parametrize("start", [LONG[:34], LONG], ids=["early", "late"])
@pytest.mark.parametrize(
    "line",
    ['{"a": 1,', "[1, 2]", "null", " null", "7", '{"a": 1, "a": 2}', pytest.param("[" * 100_000, id="deep")],
)
def test_a_bad_line_is_named(jsonl, load, start, line):
    number = start.count("\n") + 1
    with pytest.raises(DaskclusterError, match=rf"Line {number:,} of .*data\.jsonl"):
        load(jsonl(f"{start}{line}\n{start}"))


@pytest.mark.parametrize("value", ['"oops"', "true", "[1]"])
def test_a_stray_value_is_reported(jsonl, load, value):
    with pytest.raises(DaskclusterError, match=r"'b' of .*data\.jsonl holds"):
        load(jsonl(f'{LONG}{{"a": 1, "b": {value}}}\n'))


def test_marks_apply_only_within_quotes(jsonl, load):
    path = jsonl('{"a": "1.234,5"}\n{"a": 1.234}\n')
    for options in (ReadOptions(), ReadOptions(thousands=".")):
        assert_array_equal(load(path, options=options).values[:, 0], [1234.5, 1.234])


@pytest.mark.parametrize("value", ["1", '"1"'])
def test_kept_columns_keep_their_values(jsonl, load, value):
    path = jsonl(f'{{"a": {value}, "id": 9007199254740993, "zip": "007", "flag": true}}\n')
    result = load(path, columns=["a", "flag"], keep=["id", "zip"])
    assert result.kept == {"id": [9007199254740993], "zip": ["007"]}
    assert_array_equal(result.values, [[1, 1]])


def test_a_large_file_is_divided_between_lines(jsonl, load):
    result = load(jsonl("".join(f'{{"a": {row}}}\r\n' for row in range(300_000))), parallelism=4)
    assert len(result.source.parts) > 1
    assert_array_equal(result.values[:, 0], np.arange(300_000))


@pytest.mark.parametrize("two", ["2", '"2"'])
def test_arrays_are_vectors(jsonl, load, two):
    result = load(jsonl(f'{{"v": [1, {two}]}}\n{{}}\n{{"v": [null, 4.5]}}\n'), columns=["v"])
    assert_array_equal(result.values, [[1, 2], [np.nan, np.nan], [np.nan, 4.5]])


@pytest.mark.parametrize("value", ["[1]", "3", '[1, "x"]'])
def test_an_odd_vector_is_reported(jsonl, load, value):
    with pytest.raises(DaskclusterError, match=r"'v' of .*data\.jsonl"):
        load(jsonl(f'{{"v": [1, 2]}}\n{{"v": {value}}}\n'), columns=["v"])


def test_skipped_lines_and_comments(tmp_path, load):
    path = tmp_path / "a.jsonl"
    path.write_text('Export\n{"a": 1}\n# {"a": 9}\n{"a": 2}\n')
    assert_array_equal(load(path, options=ReadOptions(skip_rows=1, comment="#")).values, [[1], [2]])
    with pytest.raises(DaskclusterError, match="`header` does not apply to JSON Lines"):
        load(path, options=ReadOptions(header=False))


def test_a_point_in_quotes_that_may_mark_thousands_is_refused(tmp_path, load):
    (tmp_path / "a.jsonl").write_text('{"a": "987"}\n{"a": "1.250"}\n')
    with pytest.raises(DaskclusterError, match="point marks thousands"):
        load(tmp_path)
    assert load(tmp_path, options=ReadOptions(thousands=".")).values.tolist() == [[987], [1250]]
