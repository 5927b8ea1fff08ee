"""`stoker doctor --gpu`: real jobs on a real card, under a daemon of their own."""
