# A model that grows with its folder. Each run reads only the files that the published model has not seen.
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
k: 3

update: true
# The weight of all earlier rows is multiplied by this at each update. 1 forgets nothing.
forget: 0.99

output: out/update
keep_runs: 30
