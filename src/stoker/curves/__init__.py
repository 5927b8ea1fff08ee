"""The metrics that jobs report or print, as curves. They never pass through the engine."""
