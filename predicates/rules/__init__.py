"""One file per rule, with its filter and its score together."""
