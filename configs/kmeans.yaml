# K-means on standardised columns, with K chosen by the silhouette.
data: examples/penguins
method: kmeans
k: 2..8
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true
criterion: silhouette
output: out/kmeans
