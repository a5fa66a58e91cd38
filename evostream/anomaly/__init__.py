"""Scores, the alarms that are set from their record, and reasons."""
