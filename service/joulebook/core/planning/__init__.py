"""What jobs will cost and when they will run: predictions, forecasts and queues."""
