"""What can be done with one session: change its list, read it, save states and record runs."""
