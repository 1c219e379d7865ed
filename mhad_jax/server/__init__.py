"""A submission server for hidden test labels. Only its worker process ever holds them."""
