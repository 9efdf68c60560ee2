"""Makes fresh samples from a pack, which stores each image once. Nothing here imports torch."""
