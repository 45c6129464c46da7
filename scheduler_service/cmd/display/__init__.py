"""Results as lines of text. Nothing is cut short or wrapped, so that ids can be copied."""
