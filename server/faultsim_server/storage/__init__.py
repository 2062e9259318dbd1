"""What the server keeps: the store, and its models, fault lists and pattern sets."""
