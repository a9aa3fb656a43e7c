"""Who may be evicted, and the search for victims."""
