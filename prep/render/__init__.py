"""The renderer, which paints scenes from source pixels and encodes them."""
