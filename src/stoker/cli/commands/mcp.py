"""`stoker mcp`."""

from argparse import Namespace

from stoker.errors import Refused


def mcp(args: Namespace) -> int:
    try:
        from stoker.mcp.server import build_server
    except ImportError as error:
        raise Refused(
            f"`stoker mcp` needs Stoker's `mcp` extra ({error}). "
            "From a clone of Stoker: pip install '.[mcp]'"
        ) from None
    build_server(args.read_only).run("stdio")
    return 0
