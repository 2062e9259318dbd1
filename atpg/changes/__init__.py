"""What changed between two runs, such as before and after retraining."""
