"""What a job would cost, before it runs or somewhere else."""

from joulebook.operations import Operation

OPERATIONS = {
    "quote": Operation("POST", "quotes", "quotes.quote:quote"),
    "outlook": Operation("GET", "outlook", "quotes.hours:coming_hours"),
    "elsewhere": Operation("GET", "alternatives/{reference}", "quotes.elsewhere:elsewhere"),
    "savings": Operation("GET", "savings", "quotes.savings:savings"),
}
