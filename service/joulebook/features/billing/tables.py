"""The table of cost centres."""

from sqlalchemy import Text

from joulebook.db.columns import keyed, refers, required

cost_centres = keyed("cost_centres", ["project_id"], refers("project_id", "projects.id"), *required(Text, "name"))
