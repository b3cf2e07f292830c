"""Banyan: a harness for long agent runs."""
