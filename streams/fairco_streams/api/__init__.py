"""The HTTP API, the same on the embedded service and on any worker."""
