"""What every other part of the server uses: errors, shared amounts, the log and the metrics."""
