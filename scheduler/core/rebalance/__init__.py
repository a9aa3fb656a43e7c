"""Moves of running pods, each proven in a trial before it is proposed."""
