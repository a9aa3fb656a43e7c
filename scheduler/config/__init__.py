"""A KubeSchedulerConfiguration, turned into Berth's settings. Start at `loading`."""

__all__: list[str] = []
