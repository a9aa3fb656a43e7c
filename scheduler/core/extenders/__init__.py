"""Deciding with extenders: which pods they manage, what to ask them, and what to make of their answers."""
