# Mini-batch K-means with a fixed K.
data: examples/penguins
method: minibatch
k: 3
columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
standardize: true
parameters:
  batch_size: 256
output: out/minibatch
