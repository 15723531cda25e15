"""The one table that the database's own code needs."""

from sqlalchemy import BigInteger, Column

from joulebook.db.columns import keyed, required

# One row, which counts the changes to the books. While it is the same, a plan's reads need no checking.
generation = keyed("generation", ["id"], Column("id", BigInteger, autoincrement=False), *required(BigInteger, "number"))
