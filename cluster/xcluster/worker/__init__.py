"""The worker: joins a master, and starts and ends actors."""
