"""Lifting a function or a method out of its package, with just what it needs."""
