"""This machine: folders, processes and capacity."""
