"""The HTTP server, which answers for health and metrics."""
