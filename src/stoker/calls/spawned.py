"""The `__main__` of a process that a function's job spawns."""

__getattr__ = __import__("stoker.calls").calls.find_definitions()  # and no name that could clash
