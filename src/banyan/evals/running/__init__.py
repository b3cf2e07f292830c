"""Making attempts: the budget that they share, the places where they run, and the record of them."""
