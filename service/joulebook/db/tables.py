"""The one table that the database's own code needs."""

from sqlalchemy import BigInteger, Column

from joulebook.db.columns import keyed, required

# One row counts the changes to the books. While it is the same, a plan's reads need no checking.
# A second row counts those of them that were chores.
generation = keyed("generation", ["id"], Column("id", BigInteger, autoincrement=False), *required(BigInteger, "number"))
