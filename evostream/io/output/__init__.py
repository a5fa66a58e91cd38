"""Giving rows back with their answers added."""
