"""What a job would cost, before it runs or somewhere else."""

from joulebook.interfaces.operations import Operation

OPERATIONS = {
    "quote": Operation("POST", "quotes", "features.quotes.quote:quote"),
    "outlook": Operation("GET", "outlook", "features.quotes.hours:coming_hours"),
    "elsewhere": Operation("GET", "alternatives/{reference}", "features.quotes.elsewhere:elsewhere"),
    "savings": Operation("GET", "savings", "features.quotes.savings:savings"),
}
