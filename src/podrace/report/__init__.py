"""Reads stored runs, and shows them as tables and as a page."""
