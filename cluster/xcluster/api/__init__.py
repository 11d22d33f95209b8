"""The functions that `xcluster` exports."""
