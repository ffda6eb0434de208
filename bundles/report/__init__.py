"""`sparsect compare`: scores for several methods, and the report that shows them."""
