"""Keep nodes for the unit that has waited longest, as they empty."""
