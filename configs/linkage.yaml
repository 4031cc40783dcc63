# Build one Ward tree of the penguins, and cut it at each K. Run from the repository root.
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true

method: linkage
k: 2..6 # or leave it out, and give distance_threshold under parameters
criterion: silhouette
parameters:
  linkage: ward
  sample_size: 5000

output: out/linkage
