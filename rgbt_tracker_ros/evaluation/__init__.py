"""Scoring trackers by each benchmark's own rules."""
