"""Log → SQL, and queries on it. Private to Handrail.

The database is a view of the stream, apart from the signed heads. Delete it, and it is built again.
"""
