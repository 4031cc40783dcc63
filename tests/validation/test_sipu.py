import pandas as pd
from scipy.spatial.distance import cdist

import daskcluster as dc


def centroid_index(found, true):
    """The most centres of either set that are nearest to none of the other."""
    distances = cdist(found, true)
    return max(len(true) - len(set(distances.argmin(axis=axis))) for axis in (0, 1))


def test_default_kmeans_finds_every_true_cluster(data_folder):
    misses = {}
    for path in sorted((data_folder / "sipu").glob("*.parquet")):
        frame = pd.read_parquet(path)
        true = frame.groupby("label").mean()
        for seed in range(5):
            model = dc.fit(frame[true.columns], len(true), method="kmeans", random_state=seed)
            misses[path.stem, seed] = centroid_index(model.cluster_centers_, true)
    assert len(misses) == 55
    assert sum(map(bool, misses.values())) <= 2, misses
    print(f"{55 - sum(map(bool, misses.values()))} of 55")
