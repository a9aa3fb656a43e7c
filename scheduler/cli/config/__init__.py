"""A KubeSchedulerConfiguration, turned into Berth's settings."""

from scheduler.cli.config.loading import Config, load_config

__all__ = ["Config", "load_config"]
