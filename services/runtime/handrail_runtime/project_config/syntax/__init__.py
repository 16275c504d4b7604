"""Reads front matter and JSON leniently, as people write them."""
