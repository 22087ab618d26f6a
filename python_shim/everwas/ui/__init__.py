"""What the command line and the web page share: times, names and CSV, as people type and read them."""
