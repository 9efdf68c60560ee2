"""Finds out which files a source holds and in which format, without reading its images."""
