"""`--decision-log`: one JSON line for each pod in each decision."""
