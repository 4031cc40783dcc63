"""A reader for each format of file or table, and `formats`, which chooses among them."""
