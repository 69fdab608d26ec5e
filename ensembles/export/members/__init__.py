"""One exporter for each type of member. `registry` lists them."""
