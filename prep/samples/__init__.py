"""From a position to its pool, scene and picture. The engine, preview and loader share this."""
