"""Versions of a dataset: making the next one, comparing two, and removing one."""
