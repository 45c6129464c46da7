"""What is served over HTTP: the API, the page, and the health check with the metrics."""
