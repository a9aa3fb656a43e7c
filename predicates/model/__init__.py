"""API JSON turned into frozen values that hold only what scheduling reads."""
