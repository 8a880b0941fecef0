"""Who wins a slot and at what price, and which arm of an experiment a user is in."""
