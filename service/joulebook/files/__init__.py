"""Reading tables, numbers and times as people save and type them."""
