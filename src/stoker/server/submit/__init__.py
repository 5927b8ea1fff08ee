"""From the body of a submit to what the engine accepts."""
