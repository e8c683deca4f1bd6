"""What every analysis is handed, and what every result has."""
