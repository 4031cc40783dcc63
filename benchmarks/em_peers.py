"""Seconds per EM iteration beside mlpack and Spark MLlib, on fewer rows because they are slow."""

import math
import os
from functools import partial

import pandas as pd

import daskcluster as dc
from benchmarks.harness import header, peer, per_iteration, row, timed
from tests.support.mixtures import generate

CASES = ((400_000, 4, 8), (100_000, 16, 16), (20_000, 64, 16))


def run():
    mlpack, spark = peer("mlpack"), _spark_session()
    header("One EM iteration, full covariances", "rows × columns, K", "mlpack, s", "Spark, s", "ours, s")
    for n, d, k in CASES:
        truth = generate(d, k, seed=0)
        rows = truth.rows(n, seed=0)
        ours = per_iteration(partial(_ours, rows, k, truth.start()), 1, 21)
        peers = (
            per_iteration(partial(_mlpack, mlpack, rows, k), 2, 6, repeats=1) if mlpack else math.nan,
            _spark(spark, rows, k) if spark else math.nan,
        )
        row(f"{n:,} × {d}, {k}", *peers, ours)
    if spark:
        spark.stop()


def _ours(rows, k, start, max_iter):
    dc.fit(rows, k, tol=0, max_iter=max_iter, **start)


def _mlpack(mlpack, rows, k, max_iter):
    settings = {"trials": 1, "tolerance": 1e-300, "kmeans_max_iterations": 1, "seed": 1}
    mlpack.gmm_train(input_=rows.copy(), gaussians=k, max_iterations=max_iter, **settings)


def _spark_session():
    if not (sql := peer("pyspark.sql")):
        return None
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    return sql.SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()


def _spark(spark, rows, k):
    from pyspark.ml.clustering import GaussianMixture
    from pyspark.ml.feature import VectorAssembler

    frame = spark.createDataFrame(pd.DataFrame(rows).add_prefix("x"))
    vectors = (
        VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame).select("features")
    )
    vectors = vectors.repartition(os.cpu_count()).localCheckpoint()

    def fit(max_iter):
        seconds, model = timed(GaussianMixture(k=k, tol=0, maxIter=max_iter, seed=1).fit, vectors)
        return seconds, model.summary.numIter

    # The first fit warms up the JVM.
    fit(2)
    # Spark may stop early even with no tolerance, so its own count of iterations is used.
    short, long = fit(1), fit(5)
    return (long[0] - short[0]) / (long[1] - short[1])
