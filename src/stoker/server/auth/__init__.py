"""Who a request is from, and what it may send. Also the key to users' secrets."""
