"""The ways of choosing among the hosts that the rules allow."""
