"""Planning runs, carrying them out, and reporting on them."""
