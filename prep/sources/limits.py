"""Limits on what a source may hold, far above real use. `prep.images` limits pixels."""

MAX_ANNOTATION_BYTES = 2_000_000_000  # a file for many images: COCO JSON, lines, a list
MAX_LABEL_BYTES = 32_000_000  # one image's label file
MAX_SETTINGS_BYTES = 2_000_000  # a dataset YAML, a `.data` file or class names
MAX_NESTING = 100
MAX_IMAGE_BYTES = 1_500_000_000  # the most pixels, in four 16-bit channels, uncompressed
MAX_OBJECTS = 50_000  # in one image
MAX_CLASSES = 100_000
MAX_NAME_LENGTH = 1_000  # characters, of a class or a keypoint
MAX_KEYPOINTS = 1_000
MAX_LISTED_PROBLEMS = 100_000  # of one cause in one source; any more are only counted
MAX_AUDITED_FOLDERS = 2_000  # listed only to report their files as unused
MAX_AUDITED_PREFIXES = 200  # the same in a bucket, where each takes a request
MIN_SIDE = 10  # of an image, in pixels
MAX_MIX_SOURCES = 1_000
MAX_WEIGHT = 1_000  # of a source in a mix
