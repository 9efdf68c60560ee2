__version__ = "0.3.0"


# Raise this when a source may give another catalog: scans and cached packs are then made again.
READER_VERSION = 3
