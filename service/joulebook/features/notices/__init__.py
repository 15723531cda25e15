"""Job summaries, monthly digests and warnings, sent by e-mail or webhook."""
