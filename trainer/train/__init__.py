"""`prep train`: the distributed training loop, with its setup and what it writes."""
