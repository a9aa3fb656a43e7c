"""The pods that wait for a decision, and whose turn it is."""
