"""What counts as a detection, and the matrix of detections."""
