"""Files: atomic writes, versioned archives and CSV tables."""
