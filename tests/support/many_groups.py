"""Tables of many groups, each of which is a Gaussian mixture of its own."""

import numpy as np
import pandas as pd


def grouped_rows(sizes, d=3, k=3, spread=8.0, seed=0, first=0):
    """Return shuffled rows with their group's number in `g`, and each row's true cluster.

    The centres are drawn with the deviation `spread`, and the rows about them with the deviation one.
    """
    blocks, truths = [], []
    for number, size in enumerate(sizes, first):
        generator = np.random.default_rng((seed, number))
        centres, truth = generator.normal(0, spread, (k, d)), generator.integers(k, size=size)
        blocks.append(centres[truth] + generator.standard_normal((size, d)))
        truths.append(truth)
    order = np.random.default_rng(seed).permutation(sum(sizes))
    frame = pd.DataFrame(np.vstack(blocks)[order], columns=[f"c{j}" for j in range(d)])
    return frame.assign(g=np.repeat(first + np.arange(len(sizes)), sizes)[order]), np.concatenate(truths)[
        order
    ]
