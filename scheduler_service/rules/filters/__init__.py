"""Rules that say where instances may go."""
