"""Finding files on any store, and choosing among them."""
