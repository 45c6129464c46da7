"""oslo.config options, read once into typed settings."""
