"""Programs that run under other interpreters, which may have no xcluster."""
