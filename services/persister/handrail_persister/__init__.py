"""Copies the log into a SQL database, and answers queries from it. Private to Handrail.

Apart from the signed heads, the database is only a view of the stream, and is rebuilt if deleted.
"""
