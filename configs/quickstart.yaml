# Sweep Gaussian mixtures over the penguins. Paths start at the working directory: run from the repository root.
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true

k: 1..6
covariance_type: [full, diag]
criterion: bic

output: out/quickstart

cluster:
  kind: local
  workers: 2
  threads_per_worker: 1
