"""Every kind of problem that a scan can report, and what is done about it."""

LEFT_OUT = "image left out"
NOTED = "noted"  # nothing was changed, so `--strict` lets it pass

# cause: its title, and the action taken
CAUSES = {
    "unreadable-image": ("unreadable image", LEFT_OUT),
    "tiny-image": ("image too small", LEFT_OUT),
    "missing-image": ("listed image that is not there", LEFT_OUT),
    "unreadable-labels": ("unreadable label file", LEFT_OUT),
    "malformed-label": ("malformed label", LEFT_OUT),
    "unknown-class": ("unknown class", LEFT_OUT),
    "pixel-coordinates": ("pixels where fractions belong", LEFT_OUT),
    "fraction-coordinates": ("fractions where pixels belong", LEFT_OUT),
    "too-many-objects": ("too many objects", LEFT_OUT),
    "repeated-id": ("image id used twice", LEFT_OUT),
    "missing-list": ("val list that is not there", "no val split"),
    "repeated-image": ("image listed twice", "last entry kept"),
    "second-label-file": ("second XML file for one image", "file left out"),
    "label-without-image": ("label with no image", "label left out"),
    "unread-annotation": ("annotation of a kind that is not read", "annotation left out"),
    "empty-box": ("box with no area in its image", "box dropped"),
    "origin-row": ("Darknet row centred at 0 0", "box dropped"),
    "duplicate-label": ("duplicate label", "duplicate dropped"),
    "clipped": ("label past the image's edge", "clipped"),
    "swapped-corners": ("box with swapped corners", "corners put in order"),
    "confidence": ("row with a confidence", "confidence dropped"),
    "bad-polygon": ("malformed polygon", "box kept"),
    "keypoint-outside": ("keypoint outside the image", "marked missing"),
    "no-end-marker": ("JPEG with no end marker", "read as it is"),
    "resized-image": ("image resized since it was labelled", "labels scaled"),
    "size-mismatch": ("stated size is not the image's", "image's size used"),
    "moved-paths": ("paths found by their endings", NOTED),
    "few-labels": ("most images have no labels", NOTED),
    "maybe-keypoints": ("polygons that may be keypoints", NOTED),
    "class-names": ("doubt about class names", NOTED),
    "unused-images": ("images outside train and val", NOTED),
    "unread-file": ("file that was not read", NOTED),
    "train-val-overlap": ("image in both train and val", NOTED),
}
