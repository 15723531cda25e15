"""Keep the answer to each form, so that a form that is sent twice acts once."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "form_answers",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("session", "form", "page")),
        sa.Column("answer", sa.Text()),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="form_answers_key"),
    )
    op.create_index("form_answers_by_session", "form_answers", ["session"])
