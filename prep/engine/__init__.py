"""Writes, repairs, compares and removes datasets."""
