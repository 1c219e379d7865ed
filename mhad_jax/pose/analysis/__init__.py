"""Where a model fails: by keypoint, by kind of person and by kind of error."""
