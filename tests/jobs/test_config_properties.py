"""Whatever a person types, a config is either read as meant or refused in words."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from daskcluster import DaskclusterError
from daskcluster.jobs.config import JobConfig, read_config
from daskcluster.jobs.config_values import parse_k
from daskcluster.jobs.stages import plan

TERMS = st.lists(
    st.tuples(st.integers(1, 60), st.integers(0, 9), st.sampled_from(["", " "])), min_size=1, max_size=5
)
NAMES = st.lists(st.text(min_size=1), min_size=1, max_size=3)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(st.text(), items, max_size=3),
    max_leaves=5,
)


@given(TERMS)
def test_k_is_the_union_of_its_terms(terms):
    text = ",".join(
        f"{gap}{low}{gap}..{gap}{low + span}" if span else f"{low}{gap}" for low, span, gap in terms
    )
    counts, expected = (
        parse_k(text),
        sorted({k for low, span, _ in terms for k in range(low, low + span + 1)}),
    )
    assert counts == (expected[0] if text.strip().isdigit() else expected)


@settings(max_examples=300)
@given(st.text("0123456789.,- e²", max_size=12))
def test_any_text_for_k_gives_positive_counts_or_is_refused(text):
    try:
        counts = parse_k(text)
    except ValueError:
        return
    assert min(counts if isinstance(counts, list) else [counts]) >= 1


@given(NAMES, st.integers(0, 2**40), st.booleans())
def test_a_quoted_yaml_file_keeps_every_value(tmp_path_factory, columns, seed, standardize):
    given = {
        "data": ["in"],
        "output": "out",
        "columns": columns,
        "random_state": seed,
        "standardize": standardize,
    }
    path = tmp_path_factory.mktemp("config") / "job.yaml"
    path.write_text(yaml.safe_dump(given | {"k": 2}, default_style='"'), encoding="utf-8")
    assert JobConfig.from_file(path).model_dump(include=set(given)) == given


@pytest.mark.parametrize("key", JobConfig.model_fields)
@given(value=ANYTHING)
def test_any_value_of_any_key_is_planned_or_refused_without_a_traceback(key, value):
    try:
        checked = plan(read_config(JobConfig, None, {"data": "in", "output": "out", "k": 2, key: value}))
    except DaskclusterError as error:
        message = str(error)
    else:
        message = "planned"
        assert checked.method.name == "auto" if value is None and key == "k" else min(checked.grid.ks) >= 1
    assert "\n" not in message
