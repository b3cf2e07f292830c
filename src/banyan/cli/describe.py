"""The wording that the commands share with the terminal interface."""

from banyan.api.describe import headline, moment, usage_table

__all__ = ["headline", "moment", "usage_table"]
