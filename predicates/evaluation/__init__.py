"""Running rules: the pipeline, its cache, and the guard round users' rules."""
