"""The one table that the database's own code needs."""

from sqlalchemy import BigInteger, Column

from joulebook.db.columns import keyed, required

# One row, which counts the changes to the books. Work done on a snapshot is good while it stands still.
generation = keyed("generation", ["id"], Column("id", BigInteger, autoincrement=False), *required(BigInteger, "number"))
