"""Reads hosts and instances from spreadsheets, including those that other tools export."""
