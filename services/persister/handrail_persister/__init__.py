"""Log → SQL, and queries on it. Private to Handrail.

The database is a view of the stream. Delete it, and it is built again.
"""
