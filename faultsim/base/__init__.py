"""What every other part builds on: arrays, stored types and size limits."""
