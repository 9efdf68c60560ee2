"""Reads every image and label, repairs what it can, and builds the catalog and its report."""
