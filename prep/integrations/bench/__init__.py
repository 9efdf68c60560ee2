"""`prep bench`: times real training steps under each way of feeding them."""
