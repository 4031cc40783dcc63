"""A mixture's noise: rows that are uniform over the data's range (Banfield and Raftery, 1993)."""

from dataclasses import dataclass, replace

import numpy as np

# The share of the rows with which noise starts.
_START = 0.1


@dataclass(frozen=True)
class Noise:
    """Its density is the same outside its bounds, so a row that lies beyond all the fitted ones is noise."""

    weight: float
    bounds: np.ndarray  #: (2, d) of the numeric columns
    sizes: tuple[int, ...]  #: the number of levels of each categorical column, which are equally likely

    @staticmethod
    def around(values: np.ndarray, steps: np.ndarray, sizes: tuple[int, ...]) -> "Noise":
        """A start over the range of the numeric `values`, which are rounded to `steps` (d,)."""
        low, high = (np.nan_to_num(extreme.reduce(values, axis=0)) for extreme in (np.fmin, np.fmax))
        return Noise(_START, np.array([low - steps / 2, high + steps / 2]), sizes)

    @property
    def log_weight(self) -> float:
        """Finite even without rows."""
        return float(np.log(max(self.weight, 1e-300)))

    def log_densities(self, block: np.ndarray) -> np.ndarray:
        """(n,) over the values that each row has."""
        log_widths = np.log(np.concatenate([self.bounds[1] - self.bounds[0], self.sizes]))
        gaps = np.isnan(block)
        return (gaps @ log_widths if gaps.any() else np.zeros(len(block))) - log_widths.sum()

    def marginal(self, columns: np.ndarray) -> "Noise":
        """In some of the columns, of which the numeric ones must come first."""
        d = self.bounds.shape[1]
        sizes = tuple(self.sizes[j - d] for j in columns[columns >= d])
        return replace(self, bounds=self.bounds[:, columns[columns < d]], sizes=sizes)

    def draw(self, n: int, generator: np.random.Generator) -> np.ndarray:
        """`n` random rows."""
        numbers = generator.uniform(self.bounds[0], self.bounds[1], (n, self.bounds.shape[1]))
        return np.column_stack([numbers, *(generator.integers(size, size=n) for size in self.sizes)])
