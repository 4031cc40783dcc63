"""Write penguins.csv as Parquet partitioned by island: python examples/partition_penguins.py FOLDER"""

import argparse
from pathlib import Path

import pandas as pd

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for island, penguins in pd.read_csv(Path(__file__).with_name("penguins.csv")).groupby("island"):
        partition = folder / f"island={island}"
        partition.mkdir(parents=True, exist_ok=True)
        penguins.drop(columns="island").to_parquet(partition / "part-0.parquet", index=False)
