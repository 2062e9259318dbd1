"""What every other part of the server uses: errors, shared amounts, isolation, the log and the metrics."""
