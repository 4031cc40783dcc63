"""Where passes run: threads, a cluster that the job starts and closes, or a scheduler that it joins."""

from daskcluster.engine.clusters.opening import open_cluster

__all__ = ["open_cluster"]
