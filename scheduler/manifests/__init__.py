"""Files as people have them, turned into the objects that an API server would return.

`reader` reads and checks them, `admission` completes them, and `expansion` adds what their workloads lack.
"""
