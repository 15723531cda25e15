"""Who is asking and what they may do: tokens, sessions, people, projects and the audit trail."""
