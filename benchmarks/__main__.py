"""Run the named benchmarks, or all of them: `python -m benchmarks [NAME ...] [--data FOLDER]`."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

NAMES = (
    "real_tables",
    "same_answer",
    "outliers",
    "cluster_counts",
    "hard_tables",
    "known",
    "ablation",
    "large_tables",
    "profile",
    "rules",
    "em_iteration",
    "em_peers",
    "mixture_quality",
    "mixture_passes",
    "tycho2",
    "wide",
    "gaps",
    "latent_classes",
    "families",
    "tails",
    "low_rank",
    "lloyd_iteration",
    "kmeans_fit",
    "embeddings",
    "topics",
    "many_topics",
    "maps",
    "sparse",
    "large_k",
    "labelling",
    "scoring",
    "sql",
    "reading",
    "small_files",
    "out_of_core",
    "billion",
    "workers",
    "groups",
    "refit",
    "updates",
    "update_jobs",
    "gate",
    "startup",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    parser.add_argument(
        "--data", type=Path, help="the folder of validation data, for benchmarks on real data"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in options.names or NAMES:
        module = import_module(f"benchmarks.{name}")
        folder = getattr(module, "NEEDS", None)
        if folder is None:
            module.run()
        elif options.data and (options.data / folder).exists():
            module.run(options.data / folder)
        else:
            print(f"\nSkipped {name}: it needs --data with a folder {folder}.")


if __name__ == "__main__":
    main()
