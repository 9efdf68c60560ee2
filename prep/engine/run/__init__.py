"""Splits a run or a repair into tasks, and runs them."""
