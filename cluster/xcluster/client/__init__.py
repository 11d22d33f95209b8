"""The driver's side: its session with the master, and handles to actors."""
