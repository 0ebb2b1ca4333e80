"""The store that keeps runs in a PostgreSQL database. Only `database` imports psycopg."""
