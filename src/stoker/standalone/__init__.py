"""`stoker exec`: wait for GPUs and run a command here, with no daemon."""
