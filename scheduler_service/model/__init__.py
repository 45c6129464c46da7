"""What the scheduler reasons about: hosts, requests, claims and decisions."""
