"""`stoker mcp`, through which a coding agent uses the queue with its user's rights."""
