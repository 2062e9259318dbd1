"""What people read: the terminal table and the HTML report."""
