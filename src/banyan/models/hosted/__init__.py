"""Hosted providers, through the model layer of pydantic-ai. Importing these modules takes seconds."""
