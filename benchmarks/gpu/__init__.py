"""Whether prep keeps a GPU busy: `python -m benchmarks.gpu`."""
