"""Generated word counts with known topics."""

import numpy as np
from scipy.sparse import csr_array


def documents(n, width, k, length, on_topic=0.6, seed=0):
    """Return (n, width) counts of `length` words a row, and each row's topic.

    Words follow Zipf's law. The share `on_topic` takes the topic's own ranking, and the rest a common one.
    """
    generator = np.random.default_rng(seed)
    topics, offsets = generator.integers(k, size=n), (1 + generator.permutation(k)) * (width // (k + 1))
    ranks = (10 * (width / 10) ** generator.random((n, length), np.float32)).astype(np.int32) - 10
    ranks += offsets.astype(np.int32)[topics, None] * (generator.random((n, length), np.float32) < on_topic)
    words = generator.permutation(width).astype(np.int32)[ranks.ravel() % width]
    starts = np.arange(n + 1, dtype=np.int32) * length
    counts = csr_array((np.ones(n * length, np.float32), words, starts), shape=(n, width))
    counts.sum_duplicates()
    return counts, topics
