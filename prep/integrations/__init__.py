"""Adapters that feed other training frameworks from shards. Each needs its own extra."""
