"""Requirements and lock files, read as demands on an environment."""
