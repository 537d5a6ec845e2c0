"""Words for the user that every stage needs."""
