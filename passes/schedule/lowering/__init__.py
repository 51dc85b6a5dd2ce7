"""Turns a plan into loops, for any processor."""
