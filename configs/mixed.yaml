# A mixture of numbers and categories. Rows with gaps are kept, and one column is fitted as its logarithm.
data: examples/penguins
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
categorical: [island]
transforms: {body_mass_g: log}
k: 1..4
output: out/mixed
