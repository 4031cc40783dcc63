import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels.moments import Moments
from daskcluster.store.packing import fingerprint, pack, unpack

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    LEAVES, lambda items: st.lists(items) | st.tuples(items) | st.dictionaries(st.text(), items)
)


@given(VALUES)
def test_plain_values_round_trip_exactly(value):
    assert unpack(pack(value)) == value


def test_a_fingerprint_follows_values_and_not_their_layout():
    array = np.arange(6.0).reshape(2, 3)
    assert fingerprint(array) == fingerprint(np.asfortranarray(array))
    others = [
        array.reshape(3, 2),
        array.astype(np.float32),
        np.nextafter(array, 9),
        [array],
        Moments(array, array, array),
    ]
    assert len({fingerprint(value) for value in [array, *others]}) == 6


def test_only_the_packages_own_records_are_built():
    description = json.dumps({"record": "pathlib:Path", "fields": {}}).encode()
    content = io.BytesIO()
    np.savez(content, description=np.frombuffer(description, np.uint8))
    with pytest.raises(ValueError, match="not one of this package's records"):
        unpack(content.getvalue())
