"""Judge what another scheduler decides, from the watches alone."""
