"""Long work: the queue, and what runs a campaign or an ATPG run."""
