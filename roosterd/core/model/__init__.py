"""The records that roosterd keeps. Each is immutable, and all of it is stored. Start at `machine`.

The database holds these records as JSON under their field names. Renaming a field therefore takes
a migration in `store/migrations.py`.
"""
