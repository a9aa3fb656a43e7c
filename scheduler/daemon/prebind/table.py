"""The pre-binder for each kind of reservation. One that has none is held in memory alone."""

from typing import Any

from predicates.rules.volume_binding import VolumeReservation
from predicates.snapshot.devices import DeviceReservation
from scheduler.daemon.prebind.devices import DeviceBinder
from scheduler.daemon.prebind.pre_binder import PreBinder
from scheduler.daemon.prebind.volumes import VolumeBinder

PRE_BINDERS: dict[type, type[PreBinder[Any]]] = {VolumeReservation: VolumeBinder, DeviceReservation: DeviceBinder}
