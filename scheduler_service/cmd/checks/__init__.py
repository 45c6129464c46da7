"""What ``config check`` tries: the daemon's start, and the requests that a Nova cloud makes."""
