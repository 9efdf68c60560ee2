"""`prep val` and `prep predict`: runs a trained detector, and scores its detections."""
