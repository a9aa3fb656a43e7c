"""What every engine has besides lone pods. Each feature is called once, and joins the engine's parts.

`scheduler/config/policy.py` adds those that depend on a flag or on the configuration.
"""

from scheduler.core.gangs.decisions import add_gangs
from scheduler.core.parts import Feature
from scheduler.core.quotas.feature import Quotas

FEATURES: tuple[Feature, ...] = (add_gangs, Quotas)
