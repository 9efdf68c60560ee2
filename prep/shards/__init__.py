"""The stored format: manifest, catalog, shards and indexes."""
