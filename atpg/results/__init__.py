"""What a run gives back: the result, its summary and its folder."""
