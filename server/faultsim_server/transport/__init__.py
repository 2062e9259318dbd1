"""What stands between a call and its service: access, admission and the watch for stalls."""
