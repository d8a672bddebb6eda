"""Thin, typed access to kernel interfaces that Python lacks."""
