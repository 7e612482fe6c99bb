from datetime import date

started = date.fromisoformat("2024-02-29")
started.replace(year=started.year + 1)
