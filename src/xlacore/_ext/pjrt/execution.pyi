# Importing this module completes the table.
