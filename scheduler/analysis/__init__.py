"""Questions about a cluster that write nothing: explain, simulate and audit."""
