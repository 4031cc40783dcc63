"""The forms that covariances take, and the constraints that make families of them."""
