"""The worker's part in a pause: whether one is safe, and whether there is room to resume."""
