"""`demo`: the tour, on real input that every machine has."""
