"""Print this tree's interface. At a release, save it as `released/VERSION.txt`."""

from scheduler.sandbox import Sandbox
from tests.interface import surface

with Sandbox() as box:
    parts = {name: set(read()) for name, read in surface.OFFLINE.items()} | {"served": set(surface.served(box))}
print(*(f"{name}: {fact}" for name, facts in parts.items() for fact in sorted(facts)), sep="\n")
