"""Immutable parameters and mergeable statistics, for one block of rows in memory."""
