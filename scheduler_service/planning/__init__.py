"""Questions about the whole fleet: evacuation, balance, capacity and failures."""
