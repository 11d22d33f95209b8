"""What an environment holds, how two differ, and the command that mends it."""
