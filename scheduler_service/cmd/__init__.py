"""The two executables: parse arguments, call the manager, print."""
