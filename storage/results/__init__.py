"""Result tables, the records of runs, and the two databases derived from them."""
