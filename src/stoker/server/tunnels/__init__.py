"""Workers that reach the server through SSH logins that the server itself makes."""
