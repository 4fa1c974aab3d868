"""`concepts`, which fits and scores detectors, and `detect`, which applies them."""
