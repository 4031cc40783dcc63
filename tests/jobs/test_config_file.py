import pytest

from daskcluster.errors import DaskclusterError
from daskcluster.jobs.config_file import MAX_CONFIG_BYTES, parse_yaml, read_settings


def nested_aliases(level):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{depth + 1}: &a{depth + 1} {level.replace('*', f'*a{depth}')}\n" for depth in range(40)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "job.yaml").write_bytes("data: é\r\nstandardize: TRUE\r\nweights: NULL\r\n".encode(encoding))
    assert read_settings(tmp_path / "job.yaml") == {"data": "é", "standardize": True, "weights": None}


def test_aliases_and_merges_work():
    settings = parse_yaml("a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: *b}", "job")
    assert settings["b"] == settings["c"] == {"x": 1, "y": 3}


def test_a_large_file_is_refused_unread(tmp_path):
    with (tmp_path / "job.yaml").open("wb") as stream:
        stream.truncate(1000 * MAX_CONFIG_BYTES)
    with pytest.raises(DaskclusterError, match=f"larger than {MAX_CONFIG_BYTES:,} bytes"):
        read_settings(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (nested_aliases("[*, *, *]"), "aliases expand"),
        (nested_aliases("{<<: [*, *, *]}"), "aliases expand"),
        ("a: &a [*a]", "recursive"),
        ("a: " + "[" * 2000 + "]" * 2000, "too deeply"),
        ("k: !!int x", "does not suit its type"),
        ("k: " + "9" * 5000, "does not suit its type"),
        ("data: {{ date }}", "in quotes"),
        ("a:\n\tb: 1", "not tabs"),
        (r'data: "C:\data"', "single quotes"),
        ("data: é".encode("cp1252"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(DaskclusterError, match=message):
        parse_yaml(text, "job")
