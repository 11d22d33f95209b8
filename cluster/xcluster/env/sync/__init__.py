"""Building an environment that matches a snapshot."""
