"""Tables in which some rows have a known class."""

import numpy as np
import pandas as pd

CENTRES = np.array([[0, 0, 0], [7, 0, 0], [0, 7, 0], [0, 0, 12], [-9, 0, 0], [0, -6, 0.0]])


def cells(sizes, names, share=0.1, seed=0):
    """Spheres of these sizes around the `CENTRES`, and each row's sphere.

    The column "type" has a `share` of the rows' `names`, of which None means that none is known.
    """
    generator, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame(generator.normal(CENTRES[truth]), columns=["a", "b", "c"])
    known = generator.random(len(truth)) < share
    return frame.assign(type=pd.Series(np.array(names, object)[truth]).where(known)), truth


def names_of(model, rows):
    """The name of each row's cluster, or an empty text."""
    return np.array([model.cluster_names_.get(label, "") for label in np.asarray(model.predict(rows))])


def jaccard(first, second):
    return (first & second).sum() / (first | second).sum()
