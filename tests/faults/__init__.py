"""The daemon under faults, on the real control plane."""
