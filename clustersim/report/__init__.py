"""Results for people: terminal, plots and Chrome traces."""
