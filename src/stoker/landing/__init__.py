"""What the server runs over SSH on a host that was added, before Stoker is installed there.

It arrives as a zip of `MODULES`, so it imports nothing else but the standard library. Its input is
a line of JSON, the order. It answers with lines of JSON after `MARK`, as a login may print too.
"""

MARK = "stoker-landing: "
MODULES = (
    "__init__", "errors", "home", "pidlock", "systems", "textfiles", "landing/__init__",
    "landing/__main__", "landing/lodging", "landing/processes", "providers/__init__",
    "providers/pilot", "staging/__init__", "staging/folders",
)  # fmt: skip
