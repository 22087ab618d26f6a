"""The templates of all SQL logic, and what renders them."""
