"""A reader for each file format, and `opening`, which plans their parts."""
