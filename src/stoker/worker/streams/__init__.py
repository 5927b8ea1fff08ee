"""The worker's end of each stream into a job. See `protocol.streams`."""
