"""Scores of partitions whose rows have columns of codes after their numbers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score, silhouette_score

from daskcluster.engine.sampling import Sample
from daskcluster.kernels.moments import Moments
from daskcluster.methods.partitions import Outcome, score_partitions


@pytest.mark.parametrize("d", [0, 2])
def test_only_the_silhouette_sees_the_codes(d):
    generator, labels = np.random.default_rng(0), np.arange(60) % 3
    numbers = generator.normal(labels[:, None], size=(60, d))
    audit = Sample(np.column_stack([numbers, generator.integers(4, size=60)]), np.ones(60), np.arange(60))
    moments = Moments.observed(numbers, None, labels, 3)
    outcome = Outcome(None, moments.means, moments, 0.0, labels, sizes=np.full(3, 20.0))
    [candidate] = score_partitions([outcome], audit, np.ones(d), cdist)
    assert candidate.sizes.tolist() == [20] * 3
    assert candidate.scores["silhouette"] == pytest.approx(silhouette_score(audit.values, labels))
    references = {"calinski_harabasz": calinski_harabasz_score, "davies_bouldin": davies_bouldin_score}
    for name, reference in references.items():
        assert candidate.scores[name] == pytest.approx(
            reference(numbers, labels) if d else np.nan, nan_ok=True
        )
    assert np.isfinite(candidate.scores["bic"]) == bool(d)
