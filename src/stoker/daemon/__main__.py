"""`python -m stoker.daemon server|worker|tenant|lodger HOME [on-demand|asked]`.

Each role imports only what it needs.
"""

import sys

from stoker.home import Home
from stoker.interpreter import put_python_path_last
from stoker.supervisor.processes import set_name

if __name__ == "__main__":
    put_python_path_last()
    role, root = sys.argv[1:3]
    if role == "server":
        from stoker.daemon.server import main
    elif role == "tenant":
        from stoker.daemon.tenant import main
    elif role == "lodger":
        from stoker.daemon.lodger import main
    else:
        from stoker.daemon.worker import main
    set_name(f"stoker-{role}")
    main(Home(root))
