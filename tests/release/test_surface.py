"""The names and calls that a release's manual shows keep working, though their defaults may change.

The snapshots under surfaces/ are never regenerated.
"""

import json
from functools import cache
from pathlib import Path

import pytest

from daskcluster.methods.parameters import options_by_method
from tests.release import surface

each_release = pytest.mark.parametrize(
    "release", sorted(Path(__file__).with_name("surfaces").glob("*.json")), ids=lambda path: path.stem
)


@cache
def listed(part):
    return surface.LISTS[part]()


def bare(entries):
    """Return the names, without what a snapshot says of a config key after its "="."""
    return {entry.partition("=")[0] for entry in entries}


def broken_calls(released, present):
    """The released parameters that a call could no longer pass, and the new ones that it would lack."""
    places = {name: (place, kind, optional) for place, (name, kind, optional) in enumerate(present)}
    kinds, faults = {kind for _, kind, _ in present}, []
    for place, (name, kind, optional) in enumerate(released):
        if kind.startswith("VAR_"):
            kept = kind in kinds
        elif kept := name in places:
            by_position = kind == "KEYWORD_ONLY" or places[name][:2] == (place, kind)
            kept = by_position and (places[name][2] or not optional)
        faults += [name] * (not kept)
    known = {name for name, _, _ in released}
    return faults + [
        name for name, kind, optional in present if name not in known and not optional and "VAR_" not in kind
    ]


@each_release
def test_every_released_call_still_binds(release):
    released, present = json.loads(release.read_text())["signatures"], surface.signatures()
    assert released.keys() - present.keys() == set()
    # `fit` hands these on from its keyword arguments, and refuses any that is not declared.
    handed_on = [*options_by_method(), "criterion", "stability"]
    present["daskcluster.fit"] += [[name, "KEYWORD_ONLY", True] for name in handed_on]
    faults = {name: broken_calls(parameters, present[name]) for name, parameters in released.items()}
    assert {name: fault for name, fault in faults.items() if fault} == {}


@each_release
@pytest.mark.parametrize("part", surface.LISTS)
def test_every_released_name_is_kept(release, part):
    released, present = json.loads(release.read_text())[part], listed(part)
    lost = {name: bare(entries) - bare(present.get(name, ())) for name, entries in released.items()}
    assert {name: entries for name, entries in lost.items() if entries} == {}


@each_release
def test_no_config_key_has_become_required(release):
    released = json.loads(release.read_text())["config_keys"]
    for section, keys in listed("config_keys").items():
        assert {key for key in keys if key.endswith("=required")} <= set(released.get(section, keys))


@pytest.mark.parametrize(
    ("present", "fault"),
    [
        ([["b", "POSITIONAL_OR_KEYWORD", "1"]], "a"),
        ([["a", "POSITIONAL_OR_KEYWORD", False]], "a"),
        ([["a", "KEYWORD_ONLY", "1"]], "a"),
        ([["a", "POSITIONAL_OR_KEYWORD", "1"], ["b", "KEYWORD_ONLY", None]], "b"),
    ],
    ids=["renamed", "no longer optional", "no longer positional", "newly required"],
)
def test_the_comparison_notices_a_break(present, fault):
    assert broken_calls([["a", "POSITIONAL_OR_KEYWORD", "1"]], present) == [fault]


def test_another_default_is_no_break():
    assert broken_calls([["a", "KEYWORD_ONLY", "'drop'"]], [["a", "KEYWORD_ONLY", "None"]]) == []
