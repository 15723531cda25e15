"""The accounting rules, as functions over arrays and frozen records: no database, clock or HTTP."""
