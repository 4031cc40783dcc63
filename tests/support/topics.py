"""Generated embeddings: unit rows around topics, with a decaying spectrum and topics of uneven tightness."""

import numpy as np


def topic_rows(n, k, d=64, seed=0, skew=0.0, noise=0.7, draw=0):
    """Return float32 rows and their topics, whose shares fall as rank to the power `skew`.

    Another `draw` gives other rows of the same topics.
    """
    shared, generator = np.random.default_rng(seed), np.random.default_rng([seed, draw + 1])
    centres, spreads = shared.standard_normal((k, d), np.float32), noise * shared.uniform(0.8, 1.2, k)
    shares = np.arange(1.0, k + 1) ** -skew
    labels = generator.choice(k, n, p=shares / shares.sum())
    rows = generator.standard_normal((n, d), np.float32)
    rows *= spreads.astype(np.float32)[labels, None]
    rows += centres[labels]
    rows *= np.arange(1, d + 1, dtype=np.float32) ** -0.35
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows, labels
