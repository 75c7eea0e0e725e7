"""Subscribers that count and record, and the report that a launch returns."""
