"""The daemon: a supervisor, its worker processes, and the servers that they run."""
