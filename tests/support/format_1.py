"""The files that the first release stored, with the labels and densities that it gave to three rows."""

import json
from pathlib import Path

import numpy as np

V1 = Path(__file__).parents[1] / "release" / "stored" / "v1"
PLACES = np.array([[20, 0], [0, 20], [40, 40.0]])
LABELS, FAMILIES = (json.loads((V1 / f"{name}.json").read_text()) for name in ("labels", "families"))
