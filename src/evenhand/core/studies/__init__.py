"""The tables on which the two papers were tested."""
