"""The path from a fact to a charge: intake stores facts, settlement prices them, and the ledger keeps the result."""
