import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskcluster.describe.words import WordCounts, beginning, words_of


def distinctive(*groups, weights=None):
    texts, places = [text for group in groups for text in group], np.arange(len(groups))
    places = places.repeat(list(map(len, groups)))
    weights = np.ones(len(texts)) if weights is None else weights
    return WordCounts.of(texts).distinctive(places, weights, len(groups))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The card’s TOP-UP failed, twice!", {"card's", "top-up", "failed", "twice"}),
        ("Größe: Cafe\u0301 ＡＢＣ", {"größe", "café", "abc"}),
        ("Перевод не пришёл", {"перевод", "не", "пришёл"}),
        ("हिन्दी किताब", {"हिन्दी", "किताब"}),
        ("信用卡，退款", {"信用", "用卡", "退款"}),
        ("カードの配送", {"カード", "配送"}),
        ("บัตรหาย", {"บัตรห", "ตรหา", "รหาย"}),
        ("mp3 5g 2024 4.5 x", {"mp3", "5g"}),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_of(text) == words


@pytest.mark.parametrize(
    "private",
    [
        "(jane.doe@example.com)",
        "jane＠example.com",
        "田中@example.jp",
        "@jane_doe",
        "https://example.com/jane",
        "example.com/jane",
        "/home/jane",
        "+44 20 7946 0958",
        "4111-1111-1111-1111",
        "GB82WEST12345698765432",
        "jane1984",
        "550e8400-e29b-41d4-a716-446655440000",
        "abcdef" * 8,
    ],
)
def test_addresses_numbers_and_codes_are_no_words(private):
    assert words_of(f"write {private} today") == {"write", "today"}


def test_a_text_is_never_cut_within_an_address():
    assert beginning("write to jane.doe@example.com", 17) == "write to "
    assert beginning("信用卡退款", 3) == "信用卡"


def test_fillers_of_any_language_are_left_out_and_the_commonest_own_word_leads():
    first = ["die karte ist weg"] * 20 + ["die karte ist neu"] * 10
    second = ["die gebühr ist hoch"] * 20 + ["die gebühren sind hoch"] * 10
    assert distinctive(first, second) == [["karte", "weg", "neu"], ["hoch", "gebühr", "sind"]]


def test_a_word_needs_five_rows_of_its_cluster_whatever_they_weigh():
    first, second = ["rare rare rare"] * 4 + ["enough"] * 5, ["rare"] * 3 + ["other"] * 200
    assert distinctive(first, second, weights=np.r_[[20] * 4, [1] * 208])[0] == ["enough"]


def test_weights_decide_the_order():
    groups = ["light"] * 30 + ["heavy"] * 15, ["other"] * 100
    assert distinctive(*groups)[0] == ["light", "heavy"]
    assert distinctive(*groups, weights=np.r_[[1] * 30, [9] * 15, [1] * 100])[0] == ["heavy", "light"]


def test_one_cluster_has_its_commonest_words_and_an_empty_one_has_none():
    assert distinctive(["red sky"] * 5 + ["sky"], []) == [["sky", "red"], []]
    assert distinctive([""] * 9, ["1 2"] * 9) == [[], []]


@pytest.mark.system
@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.tuples(st.text(max_size=12), st.integers(1, 12)), min_size=1, max_size=4),
        min_size=1,
        max_size=3,
    )
)
def test_every_term_is_in_five_texts_of_its_cluster(drawn):
    groups = [[text for text, n in group for _ in range(n)] for group in drawn]
    for group, terms in zip(groups, distinctive(*groups), strict=True):
        assert all(sum(term in words_of(text) for text in group) >= 5 for term in terms)
