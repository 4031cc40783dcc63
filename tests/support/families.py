"""The values of `covariance_type`: those that scikit-learn has too, and mclust's."""

FAMILIES = ("full", "tied", "diag", "spherical")
CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
