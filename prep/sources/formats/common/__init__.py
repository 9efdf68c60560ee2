"""What several formats share: finding annotation files, tables, shapes, masks and keypoints."""
