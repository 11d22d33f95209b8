"""Starting masters and workers."""
