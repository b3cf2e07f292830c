"""Reading what Prime Agent has stored, and converting it to events and lessons. Nothing here writes."""
