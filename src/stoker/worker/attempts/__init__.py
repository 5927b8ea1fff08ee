"""The attempts on this machine, from their start until the server has their ends."""
