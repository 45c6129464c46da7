"""The shadow run: decides copies of nova-scheduler's calls, and compares the two answers."""
