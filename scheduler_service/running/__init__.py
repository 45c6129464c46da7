"""Carries out a saved plan, on either backend."""
