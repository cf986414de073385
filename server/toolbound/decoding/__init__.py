"""Writes one reply: the loop, the choice of each token, and what happens to a value that is refused."""
