"""The rules, as pure functions over arrays and frozen records: no database, clock or HTTP."""
