"""Checking a data set for unreadable files, duplicates and leaks."""
