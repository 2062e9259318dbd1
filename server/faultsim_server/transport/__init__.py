"""What stands between a call and its service: access, admission, isolation, the log and the metrics."""
