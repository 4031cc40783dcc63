# Find a typical penguin for each group. Paths start at the working directory: run from the repository root.
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true

method: kmedoids
k: 2..6
criterion: silhouette
parameters:
  metric: manhattan

output: out/kmedoids

cluster:
  kind: threads
