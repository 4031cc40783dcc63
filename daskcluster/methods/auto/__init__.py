"""The automatic fit: views of a sample propose clusters, agreement chooses, and a mixture carries them."""
