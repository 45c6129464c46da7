"""Rules that say where instances had better go."""
