"""A job's config, and its stages as plain functions."""
