"""The sources that need no files of the user's: `demo` and `coco128`."""
